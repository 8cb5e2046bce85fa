// What the tool needs of an engine beyond the public API.
#pragma once

#include "plan/backend.h"

namespace burnish {

/// Opens a device, settling `automatic`. The reference device takes its memory from the CPU's.
std::shared_ptr<Backend> open_device(Device& device, const TacticOptions& options);

/// Throws the Error that Context::set_input would, if `shape` lies outside the input's profile.
void check_shape(const TensorInfo& input, const Dims& shape);

}  // namespace burnish
