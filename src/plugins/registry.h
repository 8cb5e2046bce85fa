// The plugins that this process has loaded.
#pragma once

#include "burnish/custom_op.h"

namespace burnish {

/// Opens a library, and adds its plugins.
void register_plugins(const std::string& path);
/// The first provider that has it, or null.
const OpProvider* find_plugin(const std::string& identity);

}  // namespace burnish
