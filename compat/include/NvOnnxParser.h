// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
#pragma once

#include "NvInfer.h"

namespace nvonnxparser {

/// It belongs to its parser.
class IParserError {
 public:
  virtual const char* desc() const noexcept = 0;

 protected:
  virtual ~IParserError() = default;
};

class IParser {
 public:
  virtual ~IParser() = default;
  /// External data is looked for beside `path`.
  virtual bool parse(const void* model, std::size_t size, const char* path = nullptr) noexcept = 0;
  virtual bool parseFromFile(const char* path, int verbosity) noexcept = 0;
  virtual int getNbErrors() const noexcept = 0;
  virtual const IParserError* getError(int index) const noexcept = 0;
  virtual void clearErrors() noexcept = 0;
};

BURNISH_NVINFER_API IParser* createParser(nvinfer1::INetworkDefinition& network,
                                          nvinfer1::ILogger& logger) noexcept;

}  // namespace nvonnxparser
