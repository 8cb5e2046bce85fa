#pragma once

#include <set>

#include "ir/program.h"

namespace burnish {

/// The buffers that steps other than compute steps name.
std::set<int> buffers_of_control_steps(const Program& program);

}  // namespace burnish
