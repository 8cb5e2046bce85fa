// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
#pragma once

/// Tells a program that it is being built against burnish.
#define BURNISH_NVINFER 1

// The version of the interface, which programs branch on. Build scripts read the first definitions
// as text.
#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 16
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_BUILD 0

#if __has_include(<burnish_nvinfer_8.h>)
#include "burnish_nvinfer/version_8.h"
#endif

/// Whether the members that TensorRT 10 dropped are declared. None of them is virtual, so one
/// library serves both interfaces.
#ifndef BURNISH_NVINFER_8
#define BURNISH_NVINFER_8 (NV_TENSORRT_MAJOR == 8)
#endif

#define TRT_MAJOR_ENTERPRISE NV_TENSORRT_MAJOR
#define TRT_MINOR_ENTERPRISE NV_TENSORRT_MINOR
#define TRT_PATCH_ENTERPRISE NV_TENSORRT_PATCH
#define TRT_BUILD_ENTERPRISE NV_TENSORRT_BUILD
#define NV_TENSORRT_LWS_MAJOR 0
#define NV_TENSORRT_LWS_MINOR 0
#define NV_TENSORRT_LWS_PATCH 0
#define NV_TENSORRT_RELEASE_TYPE_EARLY_ACCESS 0
#define NV_TENSORRT_RELEASE_TYPE_RELEASE_CANDIDATE 1
#define NV_TENSORRT_RELEASE_TYPE_GENERAL_AVAILABILITY 2
#define NV_TENSORRT_RELEASE_TYPE NV_TENSORRT_RELEASE_TYPE_GENERAL_AVAILABILITY

// From release 10, the major number counts 10,000 and not 1,000.
#define NV_TENSORRT_VERSION_INT(major, minor, patch) \
  ((major) * ((major) < 10 ? 1000L : 10000L) + (minor) * 100L + (patch))
#define NV_TENSORRT_VERSION \
  NV_TENSORRT_VERSION_INT(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH)
