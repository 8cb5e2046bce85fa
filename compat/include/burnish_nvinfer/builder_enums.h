// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// The choices of a build. The migration guide says which take effect, and which are refused.
#pragma once

#include "../NvInferRuntimeBase.h"

namespace nvinfer1 {

enum class BuilderFlag : int32_t {
  kFP16,
  kINT8,
  kDEBUG,
  kGPU_FALLBACK,
  kREFIT,
  kDISABLE_TIMING_CACHE,
  kTF32,
  kSPARSE_WEIGHTS,
  kSAFETY_SCOPE,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS,
  kVERSION_COMPATIBLE,
  kEXCLUDE_LEAN_RUNTIME,
  kFP8,
  kERROR_ON_TIMING_CACHE_MISS,
  kBF16,
  kDISABLE_COMPILATION_CACHE,
  kSTRIP_PLAN,
  kREFIT_IDENTICAL,
  kWEIGHT_STREAMING,
  kINT4,
  kREFIT_INDIVIDUAL,
  kSTRICT_NANS,
  kMONITOR_MEMORY,
  kFP4,
  kEDITABLE_TIMING_CACHE,
  kDISTRIBUTIVE_INDEPENDENCE,
#if BURNISH_NVINFER_8
  kSTRICT_TYPES,
  kENABLE_TACTIC_HEURISTIC,
#endif
  kWEIGHTLESS = kSTRIP_PLAN,
};
BURNISH_ENUM_MAX(BuilderFlag, kDISTRIBUTIVE_INDEPENDENCE)
using BuilderFlags = uint32_t;

enum class NetworkDefinitionCreationFlag : int32_t {
  kEXPLICIT_BATCH,
  kSTRONGLY_TYPED,
  kPREFER_JIT_PYTHON_PLUGINS,
  kPREFER_AOT_PYTHON_PLUGINS,
#if BURNISH_NVINFER_8
  kEXPLICIT_PRECISION,
#endif
};
BURNISH_ENUM_MAX(NetworkDefinitionCreationFlag, kPREFER_AOT_PYTHON_PLUGINS)
using NetworkDefinitionCreationFlags = uint32_t;

enum class QuantizationFlag : int32_t { kCALIBRATE_BEFORE_FUSION };
BURNISH_ENUM_MAX(QuantizationFlag, kCALIBRATE_BEFORE_FUSION)
using QuantizationFlags = uint32_t;

enum class MemoryPoolType : int32_t {
  kWORKSPACE,
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY,
};
BURNISH_ENUM_MAX(MemoryPoolType, kTACTIC_SHARED_MEMORY)

enum class PreviewFeature : int32_t {
  kPROFILE_SHARING_0806,
  kALIASED_PLUGIN_IO_10_03,
  kRUNTIME_ACTIVATION_RESIZE_10_10,
  kMULTIDEVICE_RUNTIME_10_16,
  // Of TensorRT 8, but programs name them with no test of the version.
  kFASTER_DYNAMIC_SHAPES_0805,
  kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805,
};
BURNISH_ENUM_MAX(PreviewFeature, kMULTIDEVICE_RUNTIME_10_16)

enum class DeviceType : int32_t { kGPU, kDLA };
BURNISH_ENUM_MAX(DeviceType, kDLA)

enum class RuntimePlatform : int32_t { kSAME_AS_BUILD, kWINDOWS_AMD64 };
BURNISH_ENUM_MAX(RuntimePlatform, kWINDOWS_AMD64)

enum class HardwareCompatibilityLevel : int32_t { kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY };
BURNISH_ENUM_MAX(HardwareCompatibilityLevel, kSAME_COMPUTE_CAPABILITY)

enum class TilingOptimizationLevel : int32_t { kNONE, kFAST, kMODERATE, kFULL };
BURNISH_ENUM_MAX(TilingOptimizationLevel, kFULL)

enum class TacticSource : int32_t {
  kCUBLAS,
  kCUBLAS_LT,
  kCUDNN,
  kEDGE_MASK_CONVOLUTIONS,
  kJIT_CONVOLUTIONS,
};
BURNISH_ENUM_MAX(TacticSource, kJIT_CONVOLUTIONS)
using TacticSources = uint32_t;

enum class ProfilingVerbosity : int32_t {
  kLAYER_NAMES_ONLY,
  kNONE,
  kDETAILED,
#if BURNISH_NVINFER_8
  kDEFAULT = kLAYER_NAMES_ONLY,
  kVERBOSE = kDETAILED,
#endif
};
BURNISH_ENUM_MAX(ProfilingVerbosity, kDETAILED)

}  // namespace nvinfer1
