#include "backend/backend.h"
#include "ir/custom_op.h"

namespace burnish {
namespace {

class PluginKernel : public Kernel {
 public:
  PluginKernel(Anchor anchor, bool on_gpu)
      : anchor_(std::move(anchor)),
        call_(std::get<PluginCall>(anchor_.op)),
        op_(runnable_op(call_, on_gpu)),
        workspace_bytes_(static_cast<int64_t>(op_.setup().workspace_bytes)),
        on_gpu_(on_gpu) {}

  Size scratch_bytes() const override { return workspace_bytes_; }

  void launch(const Launch& launch) const override {
    copy_overwritten_inputs(launch);
    const auto address = [&](const View& view) { return launch.operands[view.operand]; };
    OpCall call = op_.make_call(
        evaluate(call_.seen, launch.symbols),
        joined(map_items(anchor_.inputs, address), map_items(anchor_.outputs, address)));
    call.workspace = launch.scratch;
    launch.stream.hand_over([this, runner = launch.runner, call](void* stream) mutable {
      if (on_gpu_) call.stream = stream;
      // A step that prepares weights belongs to no context.
      runner != nullptr ? runner->run(call) : op_.attach()->run(call);
    });
  }

 private:
  void copy_overwritten_inputs(const Launch& launch) const {
    for (size_t i = 0; i < anchor_.outputs.size(); ++i) {
      const auto input = op_.overwritten()[i];
      if (!input) continue;
      const View& output = anchor_.outputs[i];
      launch.stream.copy(launch.operands[output.operand],
                         launch.operands[anchor_.inputs[*input].operand],
                         count_of(evaluate(output.shape, launch.symbols)) * size_of(output.type));
    }
  }

  Anchor anchor_;
  const PluginCall& call_;
  const BoundOp& op_;
  int64_t workspace_bytes_;
  bool on_gpu_;
};

}  // namespace

std::unique_ptr<Kernel> make_plugin_kernel(const Region& region, bool on_gpu) {
  Anchor anchor = anchor_of(region);
  for (const Store& store : region.stores)
    anchor.outputs.push_back({store.operand, anchor.result_type, region.outer});
  return std::make_unique<PluginKernel>(std::move(anchor), on_gpu);
}

}  // namespace burnish
