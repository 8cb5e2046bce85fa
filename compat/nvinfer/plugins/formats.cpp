#include <algorithm>
#include <array>

#include "nvinfer/enum_names.h"
#include "nvinfer/plugins/tensors.h"

namespace burnish::compat {
namespace {

constexpr std::array kPackedFormats{Format::hwc,   Format::hwc8,  Format::hwc16, Format::chw2,
                                    Format::chw4,  Format::chw16, Format::chw32, Format::dhwc,
                                    Format::dhwc8, Format::cdhw32};

/// TensorRT has no doubles, and its parser reads them as floats.
nv::DataType type_for_plugin(DataType type) {
  if (const auto same = to_type(type == DataType::f64 ? DataType::f32 : type)) return *same;
  throw Error("a plugin cannot be given a tensor of " + std::string(name_of(type)),
              "cast it to another type first");
}

DataType type_from_plugin(nv::DataType type) {
  if (const auto same = from_type(type)) return *same;
  throw Error("its plugin gives an output of the type " + enum_name(type) + " (" +
                  std::to_string(static_cast<int>(type)) + "), which is not supported",
              "have it give a type of 8 bits or more");
}

/// The types that a tensor of `own` can be converted to, or from, best first.
Types stand_ins(nv::DataType own) {
  using enum nv::DataType;
  switch (own) {
    case kFLOAT: return {kFLOAT, kHALF, kBF16};
    case kHALF: return {kHALF, kFLOAT};
    case kBF16: return {kBF16, kFLOAT};
    case kINT32: return {kINT32, kINT64};
    case kINT64: return {kINT64, kINT32};
    default: return {own};
  }
}

nv::DynamicPluginTensorDesc desc_of(const OpTensorRange& tensor) {
  return {{to_dims(tensor.shape), type_for_plugin(tensor.type),
           static_cast<nv::TensorFormat>(tensor.format), 1.0F},
          to_dims(tensor.range.min),
          to_dims(tensor.range.max),
          to_dims(tensor.range.opt)};
}

class Negotiation {
 public:
  Negotiation(OpDescription& description, const FormatQuestions& plugin)
      : description_(description), plugin_(plugin) {
    for (const OpTensor& input : description.inputs) add(input);
    tensors_.input_count = static_cast<int32_t>(tensors_.size());
    for (const OpTensor& output : description.outputs) add(output);
    for (const auto& tensor : tensors_) own_.push_back(tensor.desc.type);
    std::ranges::copy(output_types(), own_.begin() + tensors_.input_count);
  }

  void run() {
    if (!settle(0, false) && !settle(0, true)) refuse();
    auto tensor = tensors_.begin();
    const auto apply = [&](OpTensor& settled) {
      settled.type = type_from_plugin(tensor->desc.type);
      settled.format = static_cast<Format>((tensor++)->desc.format);
    };
    std::ranges::for_each(description_.inputs, apply);
    for (OpOutput& output : description_.outputs) {
      output.converted_to = type_from_plugin(own_[tensor - tensors_.begin()]);
      apply(output);
    }
  }

 private:
  void add(const OpTensor& tensor) { tensors_.push_back(desc_of(description_.range_of(tensor))); }

  Types output_types() const {
    Types inputs;
    for (int32_t i = 0; i < tensors_.input_count; ++i) inputs.push_back(tensors_[i].desc.type);
    return plugin_.output_types(inputs);
  }

  Types candidates(int32_t position) const {
    Types all = stand_ins(own_[position]);
    if (position < tensors_.input_count) return all;
    const nv::DataType written = output_types()[position - tensors_.input_count];
    std::erase(all, written);
    all.insert(all.begin(), written);
    return all;
  }

  bool settle(int32_t position, bool may_pack) {
    if (position == std::ssize(tensors_)) return true;
    nv::PluginTensorDesc& desc = tensors_[position].desc;
    std::vector<Format> formats{Format::chw};
    for (const Format format : kPackedFormats) {
      if (may_pack && info_of(format).spatial_axes < desc.dims.nbDims) formats.push_back(format);
    }
    for (const nv::DataType type : candidates(position)) {
      for (const Format format : formats) {
        // One that takes anything for each input and nothing for an output would go on for ever.
        constexpr int kMostQuestions = 100000;
        if (++questions_ > kMostQuestions) refuse();
        desc.type = type;
        desc.format = static_cast<nv::TensorFormat>(format);
        if (plugin_.supports(position, tensors_) && settle(position + 1, may_pack)) return true;
      }
    }
    return false;
  }

  [[noreturn]] void refuse() const {
    std::string types;
    for (int32_t i = 0; i < tensors_.input_count; ++i)
      types += (i > 0 ? ", " : "") + enum_name(own_[i]);
    throw Error(
        "its plugin takes no types and formats that its inputs (" + types + ") can be converted to",
        "cast the inputs to types that the plugin supports");
  }

  OpDescription& description_;
  const FormatQuestions& plugin_;
  DynamicDescs tensors_;
  /// Each tensor's type in the model.
  Types own_;
  int questions_ = 0;
};

}  // namespace

Types input_types(const OpDescription& description) {
  Types types;
  for (const OpTensor& input : description.inputs) types.push_back(type_for_plugin(input.type));
  return types;
}

void negotiate_formats(OpDescription& description, const FormatQuestions& plugin) {
  Negotiation(description, plugin).run();
}

DynamicDescs bounded_descs(const OpRanges& ranges) {
  DynamicDescs all = CallDescs(ranges).dynamic;
  for (const nv::DynamicPluginTensorDesc& tensor : all) {
    if (std::count(tensor.max.d, tensor.max.d + tensor.max.nbDims, -1) == 0) continue;
    throw Error("its plugin must be told its largest shapes, but a size has no bound",
                "give each dynamic input a profile, as with --minShapes, --optShapes and "
                "--maxShapes");
  }
  return all;
}

PlainDescs plain_descs(const DynamicDescs& all, nv::Dims nv::DynamicPluginTensorDesc::* which) {
  PlainDescs plain;
  plain.input_count = all.input_count;
  for (const nv::DynamicPluginTensorDesc& tensor : all) {
    plain.push_back(tensor.desc);
    if (which != nullptr) plain.back().dims = tensor.*which;
  }
  return plain;
}

CallDescs::CallDescs(const OpRanges& ranges)
    : inputs(ranges.inputs.size()), outputs(ranges.outputs.size()) {
  for (const OpTensorRange& input : ranges.inputs) dynamic.push_back(desc_of(input));
  dynamic.input_count = static_cast<int32_t>(dynamic.size());
  for (const OpTensorRange& output : ranges.outputs) dynamic.push_back(desc_of(output));
  plain = plain_descs(dynamic);
}

bool CallDescs::update(const OpCall& call) {
  size_t position = 0;
  const auto note = [&](const OpCall::Argument& argument) {
    nv::Dims& dims = plain[position].dims;
    told_ = told_ && std::equal(argument.shape.begin(), argument.shape.end(), dims.d);
    dynamic[position++].desc.dims = dims = to_dims(argument.shape);
    return argument.data;
  };
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = note(call.inputs[i]);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = note(call.outputs[i]);
  return !told_;
}

}  // namespace burnish::compat
