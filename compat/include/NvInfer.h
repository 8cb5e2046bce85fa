// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Networks, and building engines from them.
#pragma once

#include "NvInferLegacyDims.h"
#include "NvInferRuntime.h"
#include "burnish_nvinfer/builder.h"
#include "burnish_nvinfer/network.h"
