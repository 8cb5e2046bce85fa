#pragma once

#include "burnish/options.h"
#include "ir/graph.h"
#include "onnx/proto.h"
#include "onnx/repairs.h"
#include "plugins/call.h"

namespace burnish::onnx {

/// Where an input of the model decides the structure of the graph, such as the axes of a reduction,
/// the importer throws this. The engine then imports the model again for each answer, which is a
/// list of integers.
struct Question {
  /// It asks for the elements of this input, or else for the values of `sizes`.
  std::optional<size_t> input;
  /// These use only symbols that the shapes and values of inputs bind.
  Shape sizes;
  /// "the axes of node 'sum' (ReduceSum)".
  std::string subject;
};

struct Decision {
  Question question;
  std::vector<int64_t> answer;
};

/// In the order of the model's inputs and outputs.
struct Layouts {
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
};

struct ModelSource {
  Bytes bytes;
  ExternalData external;
  std::span<const Decision> decisions;
  /// See Module::presumed_equal.
  bool trusts_names = false;
  /// See EngineSource::scales_are_input.
  bool scales_are_input = false;
  /// If it is null, repairs are not logged.
  std::shared_ptr<LoggedRepairs> logged_repairs;
  /// See PluginSite.
  const SavedOps* saved_ops = nullptr;
  BoundOps* ops_to_save = nullptr;
  /// If it is not null, the import fills it in.
  Layouts* layouts = nullptr;
};

/// Of the options, it uses those about shapes, types and scales. It throws a Question
/// where the source's decisions do not settle the structure of the graph.
Module import_model(const ModelSource& source, const BuildOptions& options);

/// For a model that raises a Question: a module with its inputs, and stand-ins for the outputs that
/// it declares. All of its external data is fetched.
Module import_interface(const ModelSource& source, const BuildOptions& options);

}  // namespace burnish::onnx
