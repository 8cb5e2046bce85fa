#include "catalog.h"

#include <algorithm>
#include <numeric>

#include "burnish/interop.h"
#include "nvinfer/network/lowered.h"

namespace burnish::compat {
namespace {

// An engine that burnish's own interface built has none of these, and all its weights can be set.
constexpr std::string_view kFixedLabel = "tensorrt.not_refittable";
constexpr std::string_view kEditedLabel = "tensorrt.edited";
constexpr std::string_view kOnlyMarkedLabel = "tensorrt.refit_marked";
constexpr std::string_view kMarkedLabel = "tensorrt.marked=";
/// Then the role's digit, the layer's name, a null and the initializer's name.
constexpr std::string_view kLayerLabel = "tensorrt.weights=";
/// What a network's lowering makes for itself.
constexpr std::string_view kOwnPrefix = "burnish/";

std::optional<nv::DataType> type_of_weights(DataType type, bool api8) {
  switch (type) {
    case DataType::f64: return nv::DataType::kFLOAT;
    case DataType::i64: return api8 ? nv::DataType::kINT32 : nv::DataType::kINT64;
    case DataType::i4: return nv::DataType::kINT4;
    case DataType::f4e2m1: return nv::DataType::kFP4;
    case DataType::f8e8m0: return nv::DataType::kE8M0;
    default: return to_type(type);
  }
}

std::optional<LayerWeights> read_layer_label(std::string_view label) {
  const size_t end = label.find('\0');
  constexpr size_t kName = kLayerLabel.size() + 1;
  if (!label.starts_with(kLayerLabel) || end == label.npos || end < kName) return std::nullopt;
  return LayerWeights{std::string(label.substr(kName, end - kName)),
                      static_cast<nv::WeightsRole>(label[kName - 1] - '0'),
                      std::string(label.substr(end + 1))};
}

}  // namespace

bool allows_refit(const nv::IBuilderConfig& config) {
  using enum nv::BuilderFlag;
  return std::ranges::any_of(std::array{kREFIT, kREFIT_IDENTICAL, kREFIT_INDIVIDUAL, kSTRIP_PLAN},
                             [&](nv::BuilderFlag flag) { return config.getFlag(flag); });
}

void label_weights(const Definition& network, const LoweredNetwork& lowered,
                   const nv::IBuilderConfig& config, BuildOptions& options) {
  std::vector<std::string>& labels = options.labels;
  if (!allows_refit(config)) {
    labels.emplace_back(kFixedLabel);
    return;
  }
  if (network.edited) labels.emplace_back(kEditedLabel);
  for (const auto& [layer, role, initializer] : lowered.weights) {
    labels.push_back(std::string(kLayerLabel) + std::to_string(static_cast<int>(role)) + layer +
                     '\0' + initializer);
  }
  if (!config.getFlag(nv::BuilderFlag::kREFIT_INDIVIDUAL)) return;
  labels.emplace_back(kOnlyMarkedLabel);
  for (const std::string& name : network.refittable_weights)
    labels.push_back(std::string(kMarkedLabel) + name);
}

WeightCatalog::WeightCatalog(const Engine& engine, bool api8) {
  const std::vector<std::string> in_order = build_options(engine).labels;
  const std::set<std::string, std::less<>> labels(in_order.begin(), in_order.end());
  is_refittable_ = !labels.contains(kFixedLabel);
  if (!is_refittable_) return;
  const bool only_marked = labels.contains(kOnlyMarkedLabel);
  is_whole_model_ = !only_marked && !labels.contains(kEditedLabel);
  std::multimap<std::string, LayerWeights> hand_made;
  for (const std::string& label : in_order) {
    if (const auto use = read_layer_label(label)) hand_made.emplace(use->initializer, *use);
  }
  for (const WeightInfo& info : list_weights(engine)) {
    const std::optional<nv::DataType> type = type_of_weights(info.type, api8);
    const bool is_allowed = !only_marked || labels.contains(std::string(kMarkedLabel) + info.name);
    if (!type || info.name.starts_with(kOwnPrefix) || !(is_allowed || info.missing)) continue;
    const int64_t count =
        std::reduce(info.shape.begin(), info.shape.end(), int64_t{1}, std::multiplies());
    const auto [first, last] = hand_made.equal_range(info.name);
    const bool is_sizes = info.type == DataType::i64 && count <= 2 * nv::Dims::MAX_DIMS;
    const bool is_listed = first != last || (info.kind != WeightInfo::Kind::copy && !is_sizes);
    positions_[info.name] = entries_.size();
    entries_.push_back({info, {*type, nullptr, count}, is_listed, first != last});
    for (auto use = first; use != last; ++use) by_layer_.push_back(use->second);
    if (is_listed && first == last) add_parsed_layers(info);
  }
}

void WeightCatalog::add_parsed_layers(const WeightInfo& info) {
  using enum nv::WeightsRole;
  bool is_constant = info.uses.empty();
  for (const auto& [node, op_type, position] : info.uses) {
    if ((op_type == "Conv" || op_type == "ConvTranspose") && position > 0) {
      by_layer_.push_back({node, position == 1 ? kKERNEL : kBIAS, info.name});
    } else {
      is_constant = true;
    }
  }
  if (is_constant) by_layer_.push_back({info.name, kCONSTANT, info.name});
}

const WeightCatalog::Entry* WeightCatalog::find(const std::string& name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &entries_[found->second];
}

const WeightCatalog::Entry& WeightCatalog::at(const std::string& name) const {
  if (const Entry* entry = find(name)) return *entry;
  throw Error("the engine has no refittable weights named '" + name + "'",
              "use a name that getAllWeights lists");
}

std::vector<std::string> WeightCatalog::strippable() const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (entry.info.strippable) names.push_back(entry.info.name);
  }
  return names;
}

int64_t packed_bytes(nv::DataType type, int64_t count) { return (count * bits_of(type) + 7) / 8; }

}  // namespace burnish::compat
