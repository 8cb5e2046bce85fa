#pragma once

#include <string_view>

#include "burnish/log.h"
#include "support/format.h"

namespace burnish {

bool log_enabled(Severity severity);
void log_message(Severity severity, std::string_view message);

template <class... Args>
void log_at(Severity severity, fmt::format_string<const Args&...> pattern, const Args&... args) {
  if (log_enabled(severity)) log_message(severity, text(pattern, args...));
}

}  // namespace burnish
