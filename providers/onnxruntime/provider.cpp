#include "provider.h"

#include <utility>

#include "fused_node.h"

namespace burnish::provider {
namespace {

std::string describe_leftovers(const Graph& graph, const std::map<size_t, std::string>& left) {
  if (left.empty()) return {};
  struct Kind {
    size_t first = 0;
    size_t count = 0;
  };
  std::map<std::string, Kind> kinds;
  for (const auto& entry : left)
    ++kinds.try_emplace(graph.nodes[entry.first].op_type, Kind{entry.first}).first->second.count;
  std::string message = "burnish leaves these nodes to other providers:";
  for (const auto& [op_type, kind] : kinds) {
    message += "\n  " + op_type + " '" + graph.nodes[kind.first].name + "'";
    if (kind.count > 1) message += " and " + std::to_string(kind.count - 1) + " more";
    message += ": " + left.at(kind.first);
  }
  return message;
}

}  // namespace

Provider::Provider(Settings settings) : settings_(std::move(settings)) {
  name = [](const ort::Provider*) { return kProviderName; };
  claim = [](ort::Provider* base, const ort::Graph* graph, ort::FusionInfo* claims) {
    auto& self = *static_cast<Provider*>(base);
    return ort::guarded([&] {
      // onnxruntime only logs a failure here, and goes on without us.
      self.leftovers_ = "burnish has failed to read the graph, and leaves it to other providers";
      self.claim_nodes(Graph(graph), claims);
    });
  };
  compile = [](ort::Provider* base, const ort::Graph** graphs, const ort::Node** fused,
               size_t count, ort::Kernel** kernels, ort::Node** /*context_nodes*/) {
    auto& self = *static_cast<Provider*>(base);
    self.has_compiled_ = true;
    return ort::guarded([&] {
      for (size_t i = 0; i < count; ++i)
        kernels[i] = new FusedNode(Graph(graphs[i]), fused[i], self.settings_);
    });
  };
  release_kernels = [](ort::Provider*, ort::Kernel** kernels, size_t count) {
    for (ort::Kernel* kernel : std::span(kernels, count)) delete static_cast<FusedNode*>(kernel);
  };
  start_run = [](ort::Provider* base, const void* /*run_options*/) {
    auto& self = *static_cast<Provider*>(base);
    return ort::guarded([&] { self.report_once(); });
  };
}

void Provider::claim_nodes(const Graph& graph, ort::FusionInfo* claims) {
  for (const auto& entry : graph.values) value_names_.insert(entry.first);
  Partition parts = partition(graph, settings_.excluded_operators);
  // 1.23 gives fused nodes the same names in each round of claims, and then fails on that.
  if (ort::tables.release < 24 && (graph.is_nested || has_compiled_)) {
    for (const Group& group : std::exchange(parts.groups, {})) {
      for (const size_t position : group)
        parts.left[position] = "onnxruntime 1.23 lets a provider claim nodes only once";
    }
  }
  for (const Group& group : parts.groups) {
    std::vector<const ort::Node*> nodes;
    for (const size_t position : group) nodes.push_back(graph.nodes[position].handle);
    const ort::FusionOptions options;
    ort::EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &options);
  }
  leftovers_ = describe_leftovers(graph, parts.left);
}

void Provider::check_profiles() const {
  for (const Profile& profile : settings_.profiles) {
    for (const auto& entry : profile) {
      if (value_names_.contains(entry.first)) continue;
      settings_.build.log.sink(Severity::warning, "shapes were given for '" + entry.first +
                                                      "', but no node of the model reads it");
    }
  }
}

void Provider::report_once() {
  if (settings_.whole_graph && !leftovers_.empty())
    throw Error(leftovers_, "turn off whole_graph to let them run there");
  std::call_once(reported_, [&] {
    check_profiles();
    if (!leftovers_.empty()) settings_.build.log.sink(Severity::warning, leftovers_);
  });
}

}  // namespace burnish::provider
