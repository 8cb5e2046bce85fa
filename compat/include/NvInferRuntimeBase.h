// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// The plain types and the smallest interfaces, which every other header uses.
#pragma once

#include <cstddef>
#include <cstdint>

#include "burnish_nvinfer/dims.h"

// Programs expect CUDA's runtime to come with this header, but it needs only two types of it.
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
#endif

struct cublasContext;
struct cudnnContext;

// Programs mark their own declarations with these.
#define TENSORRTAPI BURNISH_NVINFER_API
#define TRT_DEPRECATED_API BURNISH_NVINFER_API
#define TRT_DEPRECATED
#define TRT_DEPRECATED_BECAUSE(reason)
#define TRT_DEPRECATED_ENUM
#define TRT_NODISCARD
#define TRT_NODISCARD_BECAUSE(reason)
#define TRTNOEXCEPT

/// Follows an enumeration, in the namespace nvinfer1.
#define BURNISH_ENUM_MAX(Enumeration, last)             \
  template <>                                           \
  constexpr int32_t EnumMax<Enumeration>() noexcept {   \
    return static_cast<int32_t>(Enumeration::last) + 1; \
  }

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
inline int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
inline int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
inline int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
inline int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }

namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;

namespace impl {
template <class Enumeration>
struct EnumMaxImpl;
}

/// One more than the greatest enumerator.
template <class Enumeration>
constexpr int32_t EnumMax() noexcept {
  return impl::EnumMaxImpl<Enumeration>::kVALUE;
}

enum class DataType : int32_t {
  kFLOAT,
  kHALF,
  kINT8,
  kINT32,
  kBOOL,
  kUINT8,
  kFP8,
  kBF16,
  kINT64,
  kINT4,
  kFP4,
  kE8M0,
};
BURNISH_ENUM_MAX(DataType, kE8M0)

enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
BURNISH_ENUM_MAX(TensorIOMode, kOUTPUT)

enum class TensorLocation : int32_t { kDEVICE, kHOST };
BURNISH_ENUM_MAX(TensorLocation, kHOST)

enum class TensorFormat : int32_t {
  kLINEAR,
  kCHW2,
  kHWC8,
  kCHW4,
  kCHW16,
  kCHW32,
  kDHWC8,
  kCDHW32,
  kHWC,
  kDLA_LINEAR,
  kDLA_HWC4,
  kHWC16,
  kDHWC,
};
BURNISH_ENUM_MAX(TensorFormat, kDHWC)
using TensorFormats = uint32_t;

enum class WeightsRole : int32_t { kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY };
BURNISH_ENUM_MAX(WeightsRole, kANY)

/// Only kSTANDARD can be built.
enum class EngineCapability : int32_t {
  kSTANDARD,
  kSAFETY,
  kDLA_STANDALONE,
#if BURNISH_NVINFER_8
  kDEFAULT = kSTANDARD,
  kSAFE_GPU = kSAFETY,
  kSAFE_DLA = kDLA_STANDALONE,
#endif
};
BURNISH_ENUM_MAX(EngineCapability, kDLA_STANDALONE)

/// `count` elements, in memory that belongs to the caller.
class Weights {
 public:
  DataType type;
  const void* values;
  int64_t count;
};

class INoCopy {
 public:
  INoCopy(const INoCopy&) = delete;
  INoCopy& operator=(const INoCopy&) = delete;

 protected:
  INoCopy() = default;
  virtual ~INoCopy() = default;
};

class IHostMemory : public INoCopy {
 public:
  ~IHostMemory() override = default;
  virtual void* data() const noexcept = 0;
  virtual std::size_t size() const noexcept = 0;
  DataType type() const noexcept { return DataType::kINT8; }
#if BURNISH_NVINFER_8
  void destroy() noexcept { delete this; }
#endif
};

using InterfaceKind = const char*;

class InterfaceInfo {
 public:
  InterfaceKind kind;
  int32_t major;
  int32_t minor;
};

enum class APILanguage : int32_t { kCPP, kPYTHON };
BURNISH_ENUM_MAX(APILanguage, kPYTHON)

/// The base of most interfaces that a program implements.
class IVersionedInterface {
 public:
  virtual ~IVersionedInterface() = default;
  virtual APILanguage getAPILanguage() const noexcept { return APILanguage::kCPP; }
  virtual InterfaceInfo getInterfaceInfo() const noexcept = 0;
  BURNISH_TELLS_ITS_DIMS
};

class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
  virtual ~ILogger() = default;
  virtual InterfaceInfo getInterfaceInfo() const noexcept { return {"ILogger", 1, 0}; }
  /// It may be called from any thread, and must not throw. It is not `noexcept` here, since loggers
  /// that were written for TensorRT 7 are not.
  virtual void log(Severity severity, const char* message) = 0;
};
BURNISH_ENUM_MAX(ILogger::Severity, kVERBOSE)

enum class ErrorCode : int32_t {
  kSUCCESS,
  kUNSPECIFIED_ERROR,
  kINTERNAL_ERROR,
  kINVALID_ARGUMENT,
  kINVALID_CONFIG,
  kFAILED_ALLOCATION,
  kFAILED_INITIALIZATION,
  kFAILED_EXECUTION,
  kFAILED_COMPUTATION,
  kINVALID_STATE,
  kUNSUPPORTED_STATE,
};
BURNISH_ENUM_MAX(ErrorCode, kUNSUPPORTED_STATE)

/// Hears of each failure of the object that it is given to, and of those which that object makes
/// later. The logger hears of them too, and at full length.
class IErrorRecorder : public IVersionedInterface {
 public:
  using ErrorDesc = const char*;
  using RefCount = int32_t;
  BURNISH_NVINFER_API static constexpr std::size_t kMAX_DESC_LENGTH = 127;

  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IErrorRecorder", 1, 0}; }
  virtual int32_t getNbErrors() const noexcept = 0;
  virtual ErrorCode getErrorCode(int32_t index) const noexcept = 0;
  virtual ErrorDesc getErrorDesc(int32_t index) const noexcept = 0;
  virtual bool hasOverflowed() const noexcept = 0;
  virtual void clear() noexcept = 0;
  virtual bool reportError(ErrorCode code, ErrorDesc description) noexcept = 0;
  virtual RefCount incRefCount() noexcept = 0;
  virtual RefCount decRefCount() noexcept = 0;
};

enum class AllocatorFlag : int32_t { kRESIZABLE };
BURNISH_ENUM_MAX(AllocatorFlag, kRESIZABLE)
using AllocatorFlags = uint32_t;

class IGpuAllocator : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IGpuAllocator", 1, 0}; }
  virtual void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept = 0;
  virtual void* reallocate(void* /*memory*/, uint64_t /*alignment*/, uint64_t /*size*/) noexcept {
    return nullptr;
  }
  /// Override this, or `free` as for TensorRT 8.
  virtual bool deallocate(void* memory) noexcept {
    (this->free)(memory);
    return true;
  }
  virtual void free(void* /*memory*/) noexcept {}
  virtual void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags,
                              cudaStream_t /*stream*/) noexcept {
    return allocate(size, alignment, flags);
  }
  virtual bool deallocateAsync(void* memory, cudaStream_t /*stream*/) noexcept {
    return deallocate(memory);
  }
};

class IGpuAsyncAllocator : public IGpuAllocator {
 public:
  void* allocateAsync(uint64_t size, uint64_t alignment, AllocatorFlags flags,
                      cudaStream_t stream) noexcept override = 0;
  bool deallocateAsync(void* memory, cudaStream_t stream) noexcept override = 0;
  void* allocate(uint64_t size, uint64_t alignment, AllocatorFlags flags) noexcept override {
    return allocateAsync(size, alignment, flags, nullptr);
  }
  bool deallocate(void* memory) noexcept override { return deallocateAsync(memory, nullptr); }
};

namespace v_1_0 {
using nvinfer1::IErrorRecorder;
using nvinfer1::IGpuAllocator;
using nvinfer1::IGpuAsyncAllocator;
}  // namespace v_1_0

}  // namespace nvinfer1
