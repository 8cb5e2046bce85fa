#include "parsed_layers.h"

#include <algorithm>
#include <sstream>

namespace burnish::compat {
namespace {

/// Calls `visit` with each word and its position.
template <class Visit>
void for_each_word(const char* words, Visit visit) {
  std::istringstream stream(words);
  int32_t position = 0;
  for (std::string word; stream >> word;) visit(word, position++);
}

nv::LayerType layer_type_of(const std::string& op_type) {
  using enum nv::LayerType;
  static constexpr std::pair<nv::LayerType, const char*> kOperators[]{
      {kCONVOLUTION, "Conv"},
      {kCAST, "Cast CastLike"},
      {kACTIVATION,
       "Celu Clip Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus "
       "Softsign Tanh ThresholdedRelu"},
      {kPOOLING, "AveragePool LpPool MaxPool"},
      {kLRN, "LRN"},
      {kSCALE, "BatchNormalization"},
      {kSOFTMAX, "LogSoftmax Softmax"},
      {kDECONVOLUTION, "ConvTranspose"},
      {kCONCATENATION, "Concat"},
      {kELEMENTWISE,
       "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub "
       "Sum Xor"},
      {kUNARY,
       "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Neg Not "
       "Reciprocal Round Sign Sin Sinh Sqrt Tan"},
      {kSHUFFLE, "DepthToSpace Flatten Reshape SpaceToDepth Transpose"},
      {kREDUCE,
       "GlobalAveragePool GlobalLpPool GlobalMaxPool ReduceL1 ReduceL2 ReduceLogSum "
       "ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"},
      {kTOPK, "ArgMax ArgMin TopK"},
      {kGATHER, "Gather GatherElements GatherND"},
      {kMATRIX_MULTIPLY, "Gemm MatMul"},
      {kCONSTANT, "Constant"},
      {kIDENTITY, "Dropout Identity"},
      {kSLICE, "Expand Pad Slice Split Tile"},
      {kSHAPE, "Shape Size"},
      {kPARAMETRIC_RELU, "PRelu"},
      {kRESIZE, "Resize Upsample"},
      {kLOOP_OUTPUT, "GRU LSTM Loop RNN Scan"},
      {kSELECT, "Trilu Where"},
      {kFILL,
       "ConstantOfShape RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range"},
      {kQUANTIZE,
       "DynamicQuantizeLinear QuantizeLinear TRT_BlockQuantize TRT_FP8QuantizeLinear "
       "TRT_INT4QuantizeLinear TRT_MXFP8QuantizeLinear"},
      {kDEQUANTIZE,
       "DequantizeLinear TRT_BlockDequantize TRT_FP8DequantizeLinear TRT_INT4DequantizeLinear "
       "TRT_MXFP8DequantizeLinear"},
      {kCONDITIONAL_OUTPUT, "If"},
      {kSCATTER, "Scatter ScatterElements ScatterND"},
      {kEINSUM, "Einsum"},
      {kONE_HOT, "OneHot"},
      {kNON_ZERO, "NonZero"},
      {kGRID_SAMPLE, "GridSample"},
      {kNMS, "NonMaxSuppression"},
      {kREVERSE_SEQUENCE, "ReverseSequence"},
      {kNORMALIZATION,
       "GroupNormalization InstanceNormalization LayerNormalization RMSNormalization"},
      {kSQUEEZE, "Squeeze"},
      {kUNSQUEEZE, "Unsqueeze"},
      {kCUMULATIVE, "CumSum"},
      {kROTARY_EMBEDDING, "RotaryEmbedding"},
      {kMOE, "TRT_MoE"},
      {kKVCACHE_UPDATE, "TensorScatter TRT_KVCacheUpdate"},
      {kATTENTION_OUTPUT, "Attention TRT_Attention TRT_QuantizedAttention"},
      {kDYNAMIC_QUANTIZE, "TRT_DynamicQuantize TRT_FP4DynamicQuantize TRT_MXFP8DynamicQuantize"},
  };
  static const auto kTypes = [] {
    std::map<std::string, nv::LayerType> types;
    for (const auto& row : kOperators)
      for_each_word(row.second, [&](const std::string& name, int32_t) { types[name] = row.first; });
    return types;
  }();
  const auto found = kTypes.find(op_type);
  return found != kTypes.end() ? found->second : kPLUGIN_V3;
}

// Programs look for these, to set the precision of a power or a mean.
void add_operation(Layer& layer, const std::string& op_type) {
  // In the order of TensorRT's enumerators.
  static constexpr std::pair<const char*, const char*> kOperations[]{
      {"ActivationType",
       "Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus Clip HardSigmoid - ThresholdedRelu"},
      {"PoolingType", "MaxPool AveragePool"},
      {"Operation", "Add Mul Max Min Sub Div Pow - And Or Xor Equal Greater Less"},
      {"Operation",
       "Exp Log Sqrt Reciprocal Abs Neg Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh "
       "Ceil Floor Erf Not Sign Round IsInf IsNaN"},
      {"Operation", "ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean"},
      {"Operation", "- - GlobalMaxPool - GlobalAveragePool"},
      {"Operation", "ArgMax ArgMin"},
  };
  static const auto kSettings = [] {
    std::map<std::string, std::pair<const char*, int32_t>> settings;
    for (const auto& row : kOperations) {
      for_each_word(row.second, [&](const std::string& name, int32_t number) {
        settings[name] = {row.first, number};
      });
    }
    return settings;
  }();
  if (const auto found = kSettings.find(op_type); found != kSettings.end())
    layer.store(found->second.first, found->second.second);
}

class ParsedTensors {
 public:
  explicit ParsedTensors(Definition& network) : network_(network) {}

  /// Nodes may be out of order, so one that is read may not have been defined yet.
  Tensor* read(const std::string& name) {
    if (name.empty()) return nullptr;
    Tensor*& tensor = by_name_[name];
    if (tensor == nullptr) tensor = &network_.tensors.emplace_back(network_, name);
    return tensor;
  }

  Tensor* define(const std::string& name) {
    if (!defined_.insert(name).second) by_name_.erase(name);
    return read(name);
  }

 private:
  Definition& network_;
  std::map<std::string, Tensor*> by_name_;
  std::set<std::string> defined_;
};

void add_node(Definition& network, const OnnxNode& node, size_t position, ParsedTensors& tensors) {
  Layer& layer =
      network.layers.emplace_back(Layer{network, {layer_type_of(node.op_type)}, node.name});
  layer.facade = std::make_unique<nv::ILayer>(layer);
  add_operation(layer, node.op_type);
  layer.node = position;
  const auto read = [&](const std::string& name) {
    Tensor* const tensor = tensors.read(name);
    if (tensor != nullptr) tensor->readers.push_back(&layer);
    return tensor;
  };
  for (const std::string& name : node.inputs) layer.inputs.push_back(read(name));
  for (const std::string& name : node.captured) layer.captured.push_back(read(name));
  for (const std::string& name : node.outputs) {
    Tensor* const output = layer.outputs.emplace_back(tensors.define(name));
    if (output == nullptr) continue;
    output->producer = &layer;
    output->position = layer.outputs.size() - 1;
  }
}

}  // namespace

std::map<std::string, Tensor*> add_parsed_layers(Definition& network, const OnnxModel& model) {
  const auto is_nameless = [](const auto& tensor) { return tensor.name.empty(); };
  if (std::ranges::any_of(model.inputs(), is_nameless) ||
      std::ranges::any_of(model.outputs(), is_nameless))
    throw Error("an input or output of the model has no name", "export the model again");
  network.forget_shapes();
  network.parsed = model;
  ParsedTensors tensors(network);
  for (size_t i = 0; i < model.inputs().size(); ++i) {
    const Declaration& declared = model.declared_inputs()[i];
    Tensor& input = *network.inputs.emplace_back(tensors.define(declared.name));
    input.is_input = true;
    input.shape = declared.shape;
    input.axis_names = declared.axis_names;
    input.parsed = model.inputs()[i];
  }
  std::map<std::string, Tensor*> initializers;
  for (const Declaration& declared : model.initializers()) {
    if (declared.name.empty() || initializers.contains(declared.name)) continue;
    Tensor& tensor = *(initializers[declared.name] = tensors.define(declared.name));
    tensor.is_initializer = true;
    tensor.parsed = {declared.name, declared.type, declared.shape.value()};
  }
  for (size_t i = 0; i < model.nodes().size(); ++i) add_node(network, model.nodes()[i], i, tensors);
  for (const TensorInfo& info : model.outputs()) {
    Tensor& output = *network.outputs.emplace_back(tensors.read(info.name));
    output.is_output = true;
    if (!output.parsed) output.parsed = info;
  }
  return initializers;
}

}  // namespace burnish::compat
