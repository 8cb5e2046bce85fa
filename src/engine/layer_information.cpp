// Layers as TensorRT describes them.
#include <nlohmann/json.hpp>

#include "burnish/interop.h"
#include "engine/front_end.h"
#include "support/format.h"

namespace burnish {
namespace {

using Json = nlohmann::ordered_json;

// TensorRT's names, which trt-engine-explorer knows.
std::string_view format_name(DataType type) {
  switch (type) {
    case DataType::f32: return "Float";
    case DataType::f16: return "Half";
    case DataType::bf16: return "BFloat16";
    case DataType::f8e4m3: return "FP8";
    case DataType::i8: return "Int8";
    case DataType::u8: return "UInt8";
    case DataType::i32: return "Int32";
    case DataType::i64: return "Int64";
    case DataType::f64: return "Double";
    case DataType::i16: return "Int16";
    case DataType::u16: return "UInt16";
    case DataType::u32: return "UInt32";
    case DataType::u64: return "UInt64";
    case DataType::boolean: return "Bool";
    default: return name_of(type);
  }
}

Json describe(const std::vector<LayerTensor>& tensors) {
  Json described = Json::array();
  for (const LayerTensor& tensor : tensors) {
    described.push_back({{"Name", tensor.name},
                         {"Location", "Device"},
                         {"Dimensions", tensor.shape},
                         {"Format/Datatype", format_name(tensor.type)}});
  }
  return described;
}

// The explorer reads a convolution's sizes as N, C, H, W, however they lie in memory.
void describe_convolution(const ConvolutionDetails& convolution, Json& layer) {
  const auto channels_first = [](const Dims& dims) {
    return Dims{dims[0], dims[3], dims[1], dims[2]};
  };
  layer["ParameterType"] = "Convolution";
  layer["Inputs"][0]["Dimensions"] = channels_first(convolution.input);
  layer["Outputs"][0]["Dimensions"] = channels_first(convolution.output);
  layer["Kernel"] = convolution.window;
  layer["Stride"] = convolution.strides;
  layer["Dilation"] = convolution.dilations;
  layer["PrePadding"] = convolution.pad_before;
  layer["PostPadding"] = convolution.pad_after;
  layer["OutMaps"] = convolution.output.back();
  layer["Groups"] = convolution.groups;
}

Json describe(const LayerDetails& layer) {
  Json nodes = Json::array();
  for (const LayerNode& node : layer.nodes)
    nodes.push_back({{"Name", node.name}, {"OpType", node.op_type}});
  const auto metadata = [](const LayerNode& node) { return text("[ONNX Layer: {}]", node.name); };
  Json described{{"Name", layer.info.name},
                 {"LayerType", layer.kind},
                 {"ParameterType", layer.kind},
                 {"Inputs", describe(layer.inputs)},
                 {"Outputs", describe(layer.outputs)},
                 {"TacticName", layer.info.tactic},
                 {"Metadata", join(layer.nodes, "\x1e", metadata)},
                 {"OnnxNodes", nodes},
                 {"Precision", name_of(layer.precision)},
                 {"WeightBytes", layer.weight_bytes},
                 {"OutputBytes", layer.output_bytes},
                 {"ScratchBytes", layer.scratch_bytes},
                 {"LiveBytes", layer.live_bytes}};
  if (layer.convolution) describe_convolution(*layer.convolution, described);
  // The explorer knows no other types of weights.
  for (const DataType type : {DataType::f32, DataType::f16, DataType::i8, DataType::i32}) {
    if (layer.weights.shape.empty() || layer.weights.type != type) continue;
    described["Weights"] = {{"Type", format_name(type)}, {"Count", layer.weights.shape[0]}};
  }
  return described;
}

}  // namespace

std::vector<std::string> layer_information(const Engine& engine) {
  std::vector<std::string> layers;
  // Names come from the model, and need not be UTF-8.
  for (const LayerDetails& layer : layer_details(engine))
    layers.push_back(describe(layer).dump(-1, ' ', false, Json::error_handler_t::replace));
  return layers;
}

}  // namespace burnish
