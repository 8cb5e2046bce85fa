// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Filling a network from an ONNX model.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0
static constexpr int32_t NV_ONNX_PARSER_VERSION = 100;

/// `createParser` and `createParserRefitter`, for programs that hold them as untyped functions.
extern "C" BURNISH_NVINFER_API void* createNvOnnxParser_INTERNAL(void* network, void* logger,
                                                                 int version) noexcept;
extern "C" BURNISH_NVINFER_API void* createNvOnnxParserRefitter_INTERNAL(void* refitter,
                                                                         void* logger,
                                                                         int32_t version) noexcept;
inline int getNvOnnxParserVersion() noexcept { return NV_ONNX_PARSER_VERSION; }

/// The positions of some nodes, and whether they are supported.
using SubGraph_t = std::pair<std::vector<std::size_t>, bool>;
using SubGraphCollection_t = std::vector<SubGraph_t>;

namespace nvinfer1 {
class IRefitter;
}

namespace nvonnxparser {

enum class ErrorCode : int {
  kSUCCESS,
  kINTERNAL_ERROR,
  kMEM_ALLOC_FAILED,
  kMODEL_DESERIALIZE_FAILED,
  kINVALID_VALUE,
  kINVALID_GRAPH,
  kINVALID_NODE,
  kUNSUPPORTED_GRAPH,
  kUNSUPPORTED_NODE,
  kUNSUPPORTED_NODE_ATTR,
  kUNSUPPORTED_NODE_INPUT,
  kUNSUPPORTED_NODE_DATATYPE,
  kUNSUPPORTED_NODE_DYNAMIC,
  kUNSUPPORTED_NODE_SHAPE,
  kREFIT_FAILED,
};

/// A parse refuses kENABLE_PLUGIN_OVERRIDE. The others choose among TensorRT's own implementations.
enum class OnnxParserFlag : int32_t {
  kNATIVE_INSTANCENORM,
  kENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA,
  kREPORT_CAPABILITY_DLA,
  kENABLE_PLUGIN_OVERRIDE,
  kADJUST_FOR_DLA,
};
using OnnxParserFlags = uint32_t;

template <class Enumeration>
constexpr int32_t EnumMax() noexcept = delete;
template <>
constexpr int32_t EnumMax<ErrorCode>() noexcept {
  return 14;
}
template <>
constexpr int32_t EnumMax<OnnxParserFlag>() noexcept {
  return 5;
}

/// It belongs to its parser.
class IParserError {
 public:
  virtual ErrorCode code() const = 0;
  virtual const char* desc() const = 0;
  /// The node's position, or -1 if no node is at fault.
  virtual int node() const = 0;
  virtual const char* nodeName() const = 0;
  virtual const char* nodeOperator() const = 0;
  // No place in burnish's source, or in the model's functions, is recorded.
  const char* file() const noexcept { return ""; }
  int line() const noexcept { return 0; }
  const char* func() const noexcept { return ""; }
  const char* const* localFunctionStack() const noexcept { return nullptr; }
  int32_t localFunctionStackSize() const noexcept { return 0; }

 protected:
  virtual ~IParserError() = default;
};

/// A model's external data is looked for beside `path`. A network takes one model.
class IParser {
 public:
  virtual ~IParser() = default;
  virtual bool parse(const void* model, std::size_t size, const char* path = nullptr) noexcept = 0;
  virtual bool parseFromFile(const char* path, int verbosity) noexcept = 0;
  bool parseWithWeightDescriptors(const void* model, std::size_t size) noexcept {
    return parse(model, size);
  }

  // Parsing in steps, between which initializers may be replaced.
  virtual bool loadModelProto(const void* model, std::size_t size,
                              const char* path = nullptr) noexcept = 0;
  virtual bool loadInitializer(const char* name, const void* data, std::size_t size) noexcept = 0;
  virtual bool parseModelProto() noexcept = 0;

  /// It parses the model too, and divides its nodes into the runs between unsupported ones.
  virtual bool supportsModelV2(const void* model, std::size_t size,
                               const char* path = nullptr) noexcept = 0;
  virtual bool supportsModel(const void* model, std::size_t size, SubGraphCollection_t& subgraphs,
                             const char* path = nullptr) noexcept = 0;
  virtual int64_t getNbSubgraphs() noexcept = 0;
  virtual bool isSubgraphSupported(int64_t index) noexcept = 0;
  virtual int64_t* getSubgraphNodes(int64_t index, int64_t& count) noexcept = 0;
  virtual bool supportsOperator(const char* name) const noexcept = 0;

  virtual const nvinfer1::ITensor* getLayerOutputTensor(const char* node,
                                                        int64_t index) noexcept = 0;
  virtual int getNbErrors() const noexcept = 0;
  virtual const IParserError* getError(int index) const noexcept = 0;
  virtual void clearErrors() noexcept = 0;

  virtual void setFlags(OnnxParserFlags flags) noexcept = 0;
  virtual OnnxParserFlags getFlags() const noexcept = 0;
  void setFlag(OnnxParserFlag flag) noexcept { setFlags(getFlags() | bit(flag)); }
  void clearFlag(OnnxParserFlag flag) noexcept { setFlags(getFlags() & ~bit(flag)); }
  bool getFlag(OnnxParserFlag flag) const noexcept { return (getFlags() & bit(flag)) != 0; }

  /// Only a DLA's limits would be read from it.
  bool setBuilderConfig(const nvinfer1::IBuilderConfig* config) noexcept {
    return config != nullptr;
  }
  /// No operator of ONNX needs a library.
  const char* const* getUsedVCPluginLibraries(int64_t& count) const noexcept {
    count = 0;
    return nullptr;
  }
#if BURNISH_NVINFER_8
  void destroy() noexcept { delete this; }
#endif

 private:
  static OnnxParserFlags bit(OnnxParserFlag flag) noexcept {
    return 1U << static_cast<uint32_t>(flag);
  }
};

/// Refits an engine with the weights of a model like the one that it was built from.
class IParserRefitter {
 public:
  virtual ~IParserRefitter() = default;
  virtual bool refitFromBytes(const void* model, std::size_t size,
                              const char* path = nullptr) noexcept = 0;
  virtual bool refitFromFile(const char* path) noexcept = 0;
  virtual bool loadModelProto(const void* model, std::size_t size,
                              const char* path = nullptr) noexcept = 0;
  virtual bool loadInitializer(const char* name, const void* data, std::size_t size) noexcept = 0;
  virtual bool refitModelProto() noexcept = 0;
  virtual int32_t getNbErrors() const noexcept = 0;
  virtual const IParserError* getError(int32_t index) const noexcept = 0;
  virtual void clearErrors() = 0;
};

BURNISH_NVINFER_API IParser* createParser(nvinfer1::INetworkDefinition& network,
                                          nvinfer1::ILogger& logger) noexcept;
BURNISH_NVINFER_API IParserRefitter* createParserRefitter(nvinfer1::IRefitter& refitter,
                                                          nvinfer1::ILogger& logger) noexcept;

}  // namespace nvonnxparser
