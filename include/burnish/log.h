#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "burnish/error.h"

namespace burnish {

enum class Severity : uint8_t { error, warning, info, verbose };

using LogSink = std::function<void(Severity, std::string_view)>;

/// Sends messages up to `level` to `sink`, from any thread. An empty sink restores the default,
/// which prints to stderr. The initial level is `warning`.
BURNISH_API void set_log_sink(LogSink sink, Severity level);

}  // namespace burnish
