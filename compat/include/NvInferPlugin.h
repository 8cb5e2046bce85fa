// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
#pragma once

#include "NvInfer.h"

/// The standard plugins are built in, so there is nothing to register.
inline bool initLibNvInferPlugins(void* /*logger*/, const char* /*name_space*/) { return true; }
