// The tensors that each layer reads and writes, for tools that draw the graph.
#include <algorithm>

#include "engine/engine_impl.h"
#include "support/format.h"

namespace burnish {
namespace {

/// Buffers are flat, so a tensor has the shape in which it was given, or else written.
class TensorNamer {
 public:
  TensorNamer(const Engine::Impl& engine, const Program& program) : program_(program) {
    for (size_t i = 0; i < program.inputs.size(); ++i) add(program.inputs[i], engine.inputs[i]);
    for (size_t i = 0; i < program.outputs.size(); ++i) add(program.outputs[i], engine.outputs[i]);
  }

  LayerTensor describe(int buffer, const Region* writer) {
    if (const auto known = tensors_.find(buffer); known != tensors_.end()) return known->second;
    const Buffer& described = program_.buffers[buffer];
    LayerTensor tensor{text("tensor{}", buffer), described.type, {described.elements.usual()}};
    if (writer != nullptr) {
      Shape whole = writer->outer;
      whole.insert(whole.end(), writer->reduced.begin(), writer->reduced.end());
      for (const Shape& shape : {whole, writer->outer}) {
        if (element_count(shape) != described.elements) continue;
        tensor.shape.resize(shape.size());
        std::ranges::transform(shape, tensor.shape.begin(), &Size::usual);
      }
    }
    return tensors_[buffer] = tensor;
  }

 private:
  void add(int buffer, const TensorInfo& info) {
    tensors_[buffer] = {info.name, info.type, info.range.opt};
  }

  const Program& program_;
  std::map<int, LayerTensor> tensors_;
};

}  // namespace

std::vector<LayerDetails> layer_details(const Engine& engine) {
  const Engine::Impl& impl = Engine::Impl::of(engine);
  std::vector<LayerDetails> layers;
  for (const LayerInfo& info : engine.layers()) layers.push_back({info, "graph"});
  if (!impl.plan) return layers;

  const Program& program = impl.plan->program;
  TensorNamer tensors(impl, program);
  auto layer = layers.begin();
  for (const ComputeStep* step : program.layers()) {
    const Region& region = step->region;
    layer->kind = region.anchor            ? name_of(region.anchor->op)
                  : region.reduced.empty() ? "elementwise"
                                           : "reduce";
    for (size_t i = 0; i < step->buffers.size(); ++i) {
      if (region.operands[i].written) {
        layer->outputs.push_back(tensors.describe(step->buffers[i], &region));
      } else if (!region.operands[i].constant) {
        layer->inputs.push_back(tensors.describe(step->buffers[i], nullptr));
      }
    }
    ++layer;
  }
  return layers;
}

}  // namespace burnish
