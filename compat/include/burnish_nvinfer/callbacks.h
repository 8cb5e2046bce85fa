// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// What a program implements, to be called as engines are built, loaded and run.
#pragma once

#include "../NvInferRuntimeBase.h"

namespace nvinfer1 {

class IStreamReader : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IStreamReader", 1, 0}; }
  /// Returns how many bytes it gave: 0 at the end, and less after a failure.
  virtual int64_t read(void* destination, int64_t bytes) = 0;
};

enum class SeekPosition : int32_t { kSET, kCUR, kEND };
BURNISH_ENUM_MAX(SeekPosition, kEND)

/// It is read in order, into host memory.
class IStreamReaderV2 : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IStreamReaderV2", 1, 0}; }
  virtual int64_t read(void* destination, int64_t bytes, cudaStream_t stream) noexcept = 0;
  virtual bool seek(int64_t offset, SeekPosition from) noexcept = 0;
};

class IStreamWriter : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept final { return {"IStreamWriter", 1, 0}; }
  virtual int64_t write(const void* data, int64_t bytes) = 0;
};

class IProgressMonitor : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IProgressMonitor", 1, 0}; }
  virtual void phaseStart(const char* phase, const char* parent, int32_t steps) noexcept = 0;
  /// False stops the build.
  virtual bool stepComplete(const char* phase, int32_t step) noexcept = 0;
  virtual void phaseFinish(const char* phase) noexcept = 0;
};

class IProfiler {
 public:
  virtual ~IProfiler() = default;
  virtual InterfaceInfo getInterfaceInfo() const noexcept { return {"IProfiler", 1, 0}; }
  virtual void reportLayerTime(const char* layer, float milliseconds) noexcept = 0;
};

/// Asked for memory once in every run, and then told the shape. Override either way to reallocate.
class IOutputAllocator : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IOutputAllocator", 1, 0}; }
  virtual int32_t getInterfaceVersion() const noexcept { return 1; }
  virtual void* reallocateOutput(const char* /*name*/, void* /*current*/, uint64_t /*size*/,
                                 uint64_t /*alignment*/) noexcept {
    return nullptr;
  }
  virtual void* reallocateOutputAsync(const char* name, void* current, uint64_t size,
                                      uint64_t alignment, cudaStream_t /*stream*/) {
    return reallocateOutput(name, current, size, alignment);
  }
  virtual void notifyShape(const char* name, const Dims& dims) noexcept = 0;
};

/// It is never called, since engines have no debug tensors.
class IDebugListener : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IDebugListener", 1, 0}; }
  virtual bool processDebugTensor(const void* data, TensorLocation location, DataType type,
                                  const Dims& shape, const char* name, cudaStream_t stream) = 0;
};

namespace v_1_0 {
using nvinfer1::IDebugListener;
using nvinfer1::IOutputAllocator;
using nvinfer1::IProfiler;
using nvinfer1::IProgressMonitor;
using nvinfer1::IStreamReader;
using nvinfer1::IStreamReaderV2;
using nvinfer1::IStreamWriter;
}  // namespace v_1_0

}  // namespace nvinfer1
