#include "ir/custom_op.h"

#include <atomic>

#include "support/error.h"

namespace burnish {
namespace {

std::atomic<int> impure_ops = 0;

}  // namespace

BoundOp::BoundOp(std::unique_ptr<CustomOp> op, std::string node, OpRanges ranges,
                 std::vector<std::optional<size_t>> overwritten, Saved saved,
                 std::optional<OpSetup> setup)
    : op_(std::move(op)),
      node_(std::move(node)),
      ranges_(std::move(ranges)),
      overwritten_(std::move(overwritten)),
      saved_(std::move(saved)),
      setup_(std::move(setup)) {
  if (!op_->is_pure()) ++impure_ops;
}

BoundOp::~BoundOp() {
  if (!op_->is_pure()) --impure_ops;
}

bool BoundOp::any_is_impure() { return impure_ops > 0; }

void BoundOp::require_device(bool on_gpu) const {
  if (const std::optional<Error> refusal = op_->refusal(on_gpu)) throw Error(*refusal);
}

const OpSetup& BoundOp::setup() const {
  const std::scoped_lock lock(configuring_);
  try {
    if (!setup_ && !failure_) setup_ = op_->configure(ranges_);
  } catch (const Error& error) {
    failure_ = Error(error.cause(), error.remedy(), node_ + " cannot be built");
  }
  if (failure_) throw Error(*failure_);
  return *setup_;
}

OpCall BoundOp::make_call(std::span<const int64_t> sizes, std::span<void* const> addresses) const {
  auto size = sizes.begin();
  auto address = addresses.begin();
  const auto argument = [&](const OpTensorRange& tensor) {
    const auto first = size;
    size += std::ssize(tensor.shape);
    return OpCall::Argument{tensor.type, Dims(first, size), *address++};
  };
  OpCall call{map_items(ranges_.inputs, argument), map_items(ranges_.outputs, argument)};
  for (size_t i = 0; i < overwritten_.size(); ++i) {
    if (const auto input = overwritten_[i]) call.inputs[*input].data = call.outputs[i].data;
  }
  return call;
}

const BoundOp& runnable_op(const PluginCall& call, bool on_gpu) {
  if (!call.op) throw Error(text("the plugin {} is not loaded", call.identity));
  call.op->require_device(on_gpu);
  return *call.op;
}

}  // namespace burnish
