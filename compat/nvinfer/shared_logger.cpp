// The logger that plugins find, which they may keep for longer than any of the caller's lives.
#include <cstdio>
#include <mutex>

#include "common.h"

namespace burnish::compat {
namespace {

class SharedLogger : public nv::ILogger {
 public:
  /// Plugins log from static destructors too, so it is never destroyed.
  static SharedLogger& instance() {
    static auto& only = *new SharedLogger();
    return only;
  }

  void log(Severity severity, const char* message) noexcept override {
    if (nv::ILogger* const logger = newest()) return logger->log(severity, message);
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
  }

  void add(const LoggerLoan& loan) {
    const std::lock_guard lock(mutex_);
    loans_.push_back(&loan);
  }

  void remove(const LoggerLoan& loan) {
    const std::lock_guard lock(mutex_);
    std::erase(loans_, &loan);
  }

 private:
  nv::ILogger* newest() {
    const std::lock_guard lock(mutex_);
    return loans_.empty() ? nullptr : &loans_.back()->logger;
  }

  std::mutex mutex_;
  std::vector<const LoggerLoan*> loans_;
};

}  // namespace

LoggerLoan::LoggerLoan(nv::ILogger& lent) : logger(lent) {
  if (&lent != &SharedLogger::instance()) SharedLogger::instance().add(*this);
}

LoggerLoan::~LoggerLoan() { SharedLogger::instance().remove(*this); }

}  // namespace burnish::compat

nvinfer1::ILogger* getLogger() noexcept { return &burnish::compat::SharedLogger::instance(); }
