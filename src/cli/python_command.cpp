#include "cli/python_command.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "cli/console.h"
#include "support/error.h"

namespace burnish::cli {
namespace {

constexpr const char* kRemedy =
    "install burnish with pip, or set BURNISH_PYTHON to an interpreter that has it";

// Unlike -m, this lets no file in the current folder stand in for a package, and explains a
// package that is missing.
constexpr const char* kStart = R"(
import importlib.util, runpy, sys
if sys.path[0] == "":
    del sys.path[0]
module, remedy = sys.argv[1:3]
del sys.argv[1:3]
if importlib.util.find_spec("burnish") is None:
    sys.exit(f"this command needs the burnish package, which {sys.executable} lacks\n"
             f"  remedy: {remedy}")
runpy.run_module(module, run_name="__main__", alter_sys=True)
)";

std::string find_interpreter() {
  const char* const chosen = std::getenv("BURNISH_PYTHON");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const std::string tool = tool_path();
  const std::string beside = tool.substr(0, tool.rfind('/') + 1) + "python3";
  return access(beside.c_str(), X_OK) == 0 ? beside : "python3";
}

}  // namespace

void run_python(const std::string& module, std::span<const std::string> arguments) {
  std::vector<std::string> words{find_interpreter(), "-c", kStart, module, kRemedy};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  const std::string reason = std::generic_category().message(errno);
  throw Error(text("this command needs Python, and '{}' cannot be run: {}", words[0], reason),
              kRemedy);
}

}  // namespace burnish::cli
