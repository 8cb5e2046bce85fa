// What an operator says of its node, kept as a list of steps. So it can be saved, and a load need
// not ask again: a plugin that has been deserialized may have forgotten what decided its shapes.
#pragma once

#include "burnish/custom_op.h"
#include "ir/graph.h"

namespace burnish {

class RecordedDescription final : public OpDescription {
 public:
  /// A size between two that are known before the operator runs.
  struct Interval {
    Size low;
    Size opt;
    Size high;
  };
  /// Gives the size in a scalar output, which lies in the interval.
  using SizeReader = std::function<Size(size_t output, const Interval& declared)>;

  RecordedDescription(std::span<const Value> given, std::span<const Shape> shape_values);

  OpSize constant(int64_t value) noexcept override;
  OpSize combine(OpSize left, Operation operation, OpSize right) noexcept override;
  OpSize written_size(size_t output, OpSize opt, OpSize most) noexcept override;
  std::optional<int64_t> fixed(OpSize size) const noexcept override;
  OpTensorRange range_of(const OpTensor& tensor) const noexcept override;

  /// Throws an Error if the operator has misused it.
  void validate() const;
  const Interval& at(OpSize size) const;
  /// By handle, the value of every size once the operator has run.
  Shape resolve(const SizeReader& read) const;

  /// The types and ranks of what the node was given.
  const Axes& form() const { return form_; }
  /// The least and the greatest value of each size that it was given, and those sizes.
  Axes given_bounds() const;
  Shape given_sizes() const;

  std::string record() const;
  /// In place of `CustomOp::describe`. The record must be of an equal `form`.
  void replay(std::string_view record);

 private:
  /// Engine files hold these numbers. An Operation follows them, in its order.
  enum Kind : int64_t { kConstant, kWritten, kFirstOperation };
  struct Step {
    int64_t kind = kConstant;
    /// A constant's value, or the output that holds a written size.
    int64_t number = 0;
    OpSize left;
    OpSize right;
  };

  OpSize take(const Step& step) noexcept;
  Interval interval_of(const Step& step) const;

  Axes form_;
  /// The given sizes come first, and then one for each step.
  std::vector<Interval> sizes_;
  std::vector<Step> steps_;
  size_t given_count_ = 0;
  size_t input_count_ = 0;
  std::string fault_;
};

}  // namespace burnish
