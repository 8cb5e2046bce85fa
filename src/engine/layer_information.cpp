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

Json describe(const LayerDetails& layer) {
  return {{"Name", layer.info.name},
          {"LayerType", layer.kind},
          {"Inputs", describe(layer.inputs)},
          {"Outputs", describe(layer.outputs)},
          {"TacticName", layer.info.tactic}};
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
