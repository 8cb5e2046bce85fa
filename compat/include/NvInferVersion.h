// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
#pragma once

// The version of the interface, which programs branch on.
#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 16
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_BUILD 0
#define NV_TENSORRT_VERSION \
  (NV_TENSORRT_MAJOR * 10000L + NV_TENSORRT_MINOR * 100L + NV_TENSORRT_PATCH)

/// Tells a program that it is being built against burnish.
#define BURNISH_NVINFER 1
