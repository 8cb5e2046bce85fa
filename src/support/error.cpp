#include "support/error.h"

#include <utility>

namespace burnish {
namespace {

std::string compose(const std::string& cause, const std::string& remedy,
                    const std::string& subject) {
  std::string message = subject.empty() ? cause : subject + "\n  cause:  " + cause;
  if (!remedy.empty()) message += "\n  remedy: " + remedy;
  return message;
}

}  // namespace

Error::Error(std::string cause, std::string remedy, std::string subject)
    : std::runtime_error(compose(cause, remedy, subject)),
      cause_(std::move(cause)),
      remedy_(std::move(remedy)),
      subject_(std::move(subject)) {}

void internal_error(std::string_view what, const char* file, int line) {
  const std::string_view path = file;
  throw Error(text("internal error at {}:{}: {}", path.substr(path.rfind('/') + 1), line, what),
              "this is a bug in burnish; please report it with the model and the command");
}

}  // namespace burnish
