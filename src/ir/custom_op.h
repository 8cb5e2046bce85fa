// A user's operator at one place in a module.
#pragma once

#include <map>
#include <mutex>

#include "burnish/custom_op.h"
#include "ir/ops.h"

namespace burnish {

/// What an engine file keeps of the operators that are not pure, by `BoundOp::Saved::key`.
using SavedOps = std::map<std::string, std::string>;

class BoundOp {
 public:
  /// All that a load needs besides the setup.
  struct Saved {
    std::string key;
    std::string description;
  };

  /// `node` is for messages. `overwritten` has an entry for each output. `setup` is given if it was
  /// saved.
  BoundOp(std::unique_ptr<CustomOp> op, std::string node, OpRanges ranges,
          std::vector<std::optional<size_t>> overwritten, Saved saved,
          std::optional<OpSetup> setup);
  ~BoundOp();

  /// Whether the process holds any that is not pure, as TensorRT's plugins are not.
  static bool any_is_impure();

  const Saved& saved() const { return saved_; }
  const std::vector<std::optional<size_t>>& overwritten() const { return overwritten_; }
  /// Throws an Error if it cannot run there.
  void require_device(bool on_gpu) const;
  /// The first call configures the operator. An import that only infers shapes never makes it.
  const OpSetup& setup() const;
  std::unique_ptr<OpRunner> attach() const { return op_->attach(ranges_, setup()); }

  /// `sizes` are those of `PluginCall::seen`, and `addresses` those of the inputs and then the
  /// outputs. The caller must first copy each overwritten input to its output.
  OpCall make_call(std::span<const int64_t> sizes, std::span<void* const> addresses) const;

 private:
  std::unique_ptr<CustomOp> op_;
  std::string node_;
  OpRanges ranges_;
  std::vector<std::optional<size_t>> overwritten_;
  Saved saved_;
  mutable std::mutex configuring_;
  mutable std::optional<OpSetup> setup_;
  /// An operator is configured only once, even if that fails.
  mutable std::optional<Error> failure_;
};

/// Its operator, or an Error if that cannot run there.
const BoundOp& runnable_op(const PluginCall& call, bool on_gpu);

}  // namespace burnish
