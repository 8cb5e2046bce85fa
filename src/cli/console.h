// The tool's dealings with the terminal: trtexec's log lines, progress, and Ctrl-C.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "burnish/burnish.h"
#include "support/format.h"

namespace burnish::cli {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string tool_path();
/// "burnish 0.1.0 at /usr/bin/burnish"
std::string tool_identity();

/// To stdout. Here and in the log, control characters are escaped.
void print(std::string_view contents);
/// Prefixes each line with the time and the severity. Warnings and errors go to stderr.
void print_log(Severity severity, std::string_view message);

template <class... Args>
void say(fmt::format_string<const Args&...> pattern, const Args&... args) {
  print_log(Severity::info, text(pattern, args...));
}

/// Draws a bar on stderr if that is a terminal. The next thing printed erases it.
Progress progress_bar();

/// Has SIGINT and SIGTERM end the process at once with status 1, after printing `last_words`, and
/// with no half-written file left. Call it before any thread is started.
void exit_on_interrupt(std::string last_words);

}  // namespace burnish::cli
