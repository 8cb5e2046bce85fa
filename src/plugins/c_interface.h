// The adapter from burnish/plugin.h to CustomOp.
#pragma once

#include "burnish/custom_op.h"
#include "burnish/plugin.h"

namespace burnish {

/// Adds all of a library's plugins, or throws an Error and adds none.
void register_c_plugins(const BurnishPluginList* list);
const OpProvider& c_plugins();

}  // namespace burnish
