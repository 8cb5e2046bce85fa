// A network as ONNX's messages.
#pragma once

#include "network/contents.h"

namespace burnish::network {

/// Collects large tensors as the parts of one file of external data, without joining them.
class WeightStore {
 public:
  WeightStore(std::string location, bool copies_borrowed)
      : location_(std::move(location)), copies_borrowed_(copies_borrowed) {}

  onnx::ExternalRange add(const Bytes& bytes, bool borrowed);
  const std::map<size_t, Bytes>& parts() const { return parts_; }
  size_t size() const { return end_; }

 private:
  std::string location_;
  bool copies_borrowed_;
  std::map<size_t, Bytes> parts_;
  size_t end_ = 0;
};

/// With no store, all weights are written into the model. Every tensor must have a name.
std::string write_model(const Contents& contents, WeightStore* store);

/// What a tensor is called in the two kinds of fragment below.
std::string fragment_name(TensorId tensor);
/// A model of one node, with the opset that suits it, whose outputs are all of the node's.
std::string write_fragment(const Contents& contents, const NodeEntry& node, WeightStore& store);
/// A model of one initializer, which is its output.
std::string write_fragment(const Contents& contents, TensorId constant, WeightStore& store);

}  // namespace burnish::network
