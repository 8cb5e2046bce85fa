// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Loading and running engines. It needs C++11. Objects are freed with `delete`, and a logger must
// outlive what it is given to. A failure is null, false or -1, with the reason in the log.
#pragma once

#include "NvInferLegacyDims.h"
#include "NvInferRuntimeCommon.h"
#include "burnish_nvinfer/refit.h"
#include "burnish_nvinfer/runtime.h"
