// A plugin's tensors, between TensorRT's terms and burnish's: shapes as formulas, types and
// formats.
#pragma once

#include <deque>

#include "burnish/custom_op.h"
#include "nvinfer/common.h"

namespace burnish::compat {

class ExprBuilder final : public nv::IExprBuilder {
 public:
  explicit ExprBuilder(OpDescription& description) : description_(description) {}
  ~ExprBuilder() override = default;

  const nv::IDimensionExpr* constant(int64_t value) noexcept override;
  const nv::IDimensionExpr* operation(nv::DimensionOperation operation,
                                      const nv::IDimensionExpr& left,
                                      const nv::IDimensionExpr& right) noexcept override;
  const nv::IDimensionExpr* declareSizeTensor(int32_t output, const nv::IDimensionExpr& opt,
                                              const nv::IDimensionExpr& most) noexcept override;

  std::vector<nv::DimsExprs> inputs();
  std::vector<nv::DimsExprs> shape_inputs();
  /// Adds an output of this shape. Throws an Error unless all of it came from this builder.
  void add_output(const nv::DimsExprs& shape);

 private:
  struct Expression final : nv::IDimensionExpr {
    Expression(OpSize of, std::optional<int64_t> fixed, bool written)
        : size(of), value(fixed), is_written(written) {}
    ~Expression() override = default;
    bool isConstant() const noexcept override { return value.has_value(); }
    int64_t constantValue() const noexcept override { return value.value_or(INT64_MIN); }
    bool isSizeTensor() const noexcept override { return is_written; }

    OpSize size;
    std::optional<int64_t> value;
    bool is_written;
  };

  const Expression* wrap(OpSize size, bool written = false);
  nv::DimsExprs wrap(const std::vector<OpSize>& shape);
  /// One that the description refuses, if the expression is null or another builder's.
  OpSize size_behind(const nv::IDimensionExpr* expression) const;

  OpDescription& description_;
  std::deque<Expression> expressions_;
};

/// The inputs, and then the outputs.
template <class Desc>
struct Descs : std::vector<Desc> {
  int32_t input_count = 0;

  const Desc* inputs() const { return this->data(); }
  const Desc* outputs() const { return this->data() + input_count; }
  int32_t output_count() const { return static_cast<int32_t>(this->size()) - input_count; }
};
using DynamicDescs = Descs<nv::DynamicPluginTensorDesc>;
using PlainDescs = Descs<nv::PluginTensorDesc>;

/// Throws an Error if a size has no bound, since a plugin sizes its memory by them.
DynamicDescs bounded_descs(const OpRanges& ranges);
/// With the shapes that `which` selects, or else those that have -1 where a size is not fixed.
PlainDescs plain_descs(const DynamicDescs& all, nv::Dims nv::DynamicPluginTensorDesc::* which = {});

/// What a context tells its plugin for each call.
class CallDescs {
 public:
  explicit CallDescs(const OpRanges& ranges);

  /// Returns whether the shapes differ from those of the last call that `was_told`.
  bool update(const OpCall& call);
  void was_told() { told_ = true; }

  DynamicDescs dynamic;
  PlainDescs plain;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;

 private:
  bool told_ = false;
};

using Types = std::vector<nv::DataType>;
/// The inputs' types in the model.
Types input_types(const OpDescription& description);

struct FormatQuestions {
  /// The outputs' types, for these inputs.
  std::function<Types(const Types& inputs)> output_types;
  /// Whether the tensor at `position` may be as it is, given those before it.
  std::function<bool(int32_t position, const DynamicDescs& tensors)> supports;
};

/// Settles the type and the format of each tensor, once the outputs have their shapes. The model's
/// own types and dense formats come first. Throws an Error if the plugin takes none.
void negotiate_formats(OpDescription& description, const FormatQuestions& plugin);

}  // namespace burnish::compat
