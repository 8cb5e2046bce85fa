#include "engine/source_weights.h"

#include <algorithm>

#include "engine/source.h"
#include "support/error.h"

namespace burnish {

SourceWeights::SourceWeights(const EngineSource& source)
    : source_(source),
      model_(onnx::parse_model(source.model.view())),
      all_(onnx::find_weights(model_)) {
  for (size_t i = 0; i < all_.size(); ++i) {
    onnx::FoundWeight& weight = all_[i];
    positions_[weight.info.name] = i;
    weight.info.missing =
        weight.identity == nullptr && weight.range && is_stripped(source.external, *weight.range);
  }
}

const onnx::FoundWeight* SourceWeights::find(const std::string& name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &all_[found->second];
}

const onnx::FoundWeight& SourceWeights::at(const std::string& name) const {
  if (const onnx::FoundWeight* weight = find(name)) return *weight;
  const auto names = map_items(all_, [](const onnx::FoundWeight& each) { return each.info.name; });
  throw Error(text("the engine has no weight named '{}'", name),
              names.empty() ? "it has no weights"
                            : text("use the names in its ONNX model: {}", some_names(names)));
}

Weight SourceWeights::read(const onnx::FoundWeight& weight) const {
  if (weight.range && is_stripped(source_.external, *weight.range)) {
    throw Error(text("the weight '{}' was stripped from the engine", weight.info.name),
                "refit the engine first");
  }
  const auto tensor = std::make_shared<const Tensor>(
      onnx::decode_tensor(weight.tensor, source_.model, model_of(source_).external));
  return {{tensor->type(), tensor->dims(), tensor->data()}, Location::host, tensor};
}

// Large weights all become external data, so that writing the model copies none of them.
EngineSource SourceWeights::changed(const Changes& changes) const {
  constexpr size_t kMostCopiedBytes = 1024;
  EngineSource result = source_;
  std::vector<onnx::MovedWeight> moved;
  for (const onnx::FoundWeight& weight : all_) {
    const auto change = changes.find(weight.info.name);
    const bool is_large =
        weight.identity == nullptr && !weight.range && weight.raw.size() > kMostCopiedBytes;
    if (change == changes.end() && !is_large) continue;
    const std::string location = text("{}{}", kOwnLocation, weight.info.name);
    moved.push_back({&weight, location});
    const std::optional<Bytes> data =
        change != changes.end() ? change->second : source_.model.share(weight.raw);
    result.external.erase(location);
    if (data) result.external[location][0] = *data;
  }
  result.model = Bytes(onnx::with_external_weights(source_.model.view(), moved));
  result.external = used_parts(result.external, result.model);
  return result;
}

std::vector<std::string> missing_weights(const EngineSource& source) {
  const auto stripped = std::bind_front(is_stripped, std::cref(source.external));
  if (std::ranges::none_of(onnx::external_ranges(onnx::parse_model(source.model.view())), stripped))
    return {};
  std::vector<std::string> names;
  const SourceWeights weights(source);
  for (const onnx::FoundWeight& weight : weights.all()) {
    if (weight.info.missing) names.push_back(weight.info.name);
  }
  return names;
}

std::string some_names(const std::vector<std::string>& names) {
  const size_t shown = std::min<size_t>(names.size(), 4);
  const std::string first = text("'{}'", join(std::span(names).first(shown), "', '"));
  return shown == names.size() ? first : text("{} and {} more", first, names.size() - shown);
}

}  // namespace burnish
