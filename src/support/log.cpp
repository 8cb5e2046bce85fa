#include "support/log.h"

#include <atomic>
#include <cstdio>
#include <mutex>
#include <utility>

namespace burnish {
namespace {

struct Logger {
  std::mutex mutex;
  LogSink sink;
  std::atomic<Severity> level = Severity::warning;
};

Logger& logger() {
  static Logger instance;
  return instance;
}

}  // namespace

void set_log_sink(LogSink sink, Severity level) {
  const std::lock_guard lock(logger().mutex);
  logger().sink = std::move(sink);
  logger().level = level;
}

bool log_enabled(Severity severity) { return severity <= logger().level; }

void log_message(Severity severity, std::string_view message) {
  if (!log_enabled(severity)) return;
  LogSink sink;
  {
    // The sink runs unlocked, since it may wait for Python's GIL.
    const std::lock_guard lock(logger().mutex);
    sink = logger().sink;
  }
  if (sink) {
    sink(severity, message);
  } else {
    std::fputs(text("burnish: {}\n", message).c_str(), stderr);
  }
}

}  // namespace burnish
