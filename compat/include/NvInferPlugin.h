// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
#pragma once

#include "NvInfer.h"
#include "NvInferPluginUtils.h"

/// The built-in plugins are always there. This lets them also be found in `name_space`.
extern "C" BURNISH_NVINFER_API bool initLibNvInferPlugins(void* logger, const char* name_space);
