#include "reference/evaluate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/composites/composites.h"
#include "ir/custom_op.h"
#include "reference/primitives.h"
#include "support/error.h"

namespace burnish::reference {
namespace {

// Floats accumulate as doubles and are rounded once.
DataType accumulation_type(DataType type) { return is_float(type) ? DataType::f64 : type; }

void map(Fn fn, Operands in, Tensor& out) {
  std::array<Scalar, 3> operands;
  for (int64_t i = 0; i < out.count(); ++i) {
    for (size_t k = 0; k < in.size(); ++k) operands[k] = in[k].get(i);
    out.set(i, apply(fn, in.back().type(), std::span(operands).first(in.size())));
  }
}

void reduce(Fn fn, const Tensor& x, Tensor& out) {
  const DataType wide = accumulation_type(x.type());
  std::vector<Scalar> totals(out.count(), identity_of(fn, wide));
  Dims strides = strides_of(out.dims());
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (out.dims()[axis] == 1) strides[axis] = 0;
  }
  Dims index(strides.size());
  for (int64_t i = 0; i < x.count(); ++i, next_index(index, x.dims())) {
    Scalar& total = totals[std::inner_product(index.begin(), index.end(), strides.begin(), 0L)];
    total = apply(fn, wide, std::array{total, x.get(i)});
  }
  for (int64_t i = 0; i < out.count(); ++i) out.set(i, totals[i]);
}

void scan(Fn fn, const Tensor& x, Tensor& out) {
  const DataType wide = accumulation_type(x.type());
  Scalar total;
  for (int64_t i = 0; i < x.count(); ++i) {
    total = i % x.dims().back() == 0 ? x.get(i) : apply(fn, wide, std::array{total, x.get(i)});
    out.set(i, total);
  }
}

void argsort(bool descending, const Tensor& x, Tensor& out) {
  const int64_t length = x.dims().back();
  const int64_t kept = out.dims().back();
  const auto below = [&](Scalar a, Scalar b) {
    if (is_float(x.type()) && std::isnan(b.f)) return !std::isnan(a.f);
    return apply(Fn::less, x.type(), std::array{a, b}).i != 0;
  };
  for (int64_t row = 0; row * kept < out.count(); ++row) {
    ensure(kept <= length, "more elements are kept than there are");
    std::vector<std::pair<Scalar, int64_t>> items;
    items.reserve(length);
    for (int64_t i = 0; i < length; ++i) items.emplace_back(x.get((row * length) + i), i);
    std::ranges::stable_sort(items, [&](const auto& a, const auto& b) {
      return descending ? below(b.first, a.first) : below(a.first, b.first);
    });
    for (int64_t i = 0; i < kept; ++i) out.set((row * kept) + i, {.i = items[i].second});
  }
}

void softmax(int64_t axis, const Tensor& x, Tensor& out) {
  const int64_t length = x.dims()[axis];
  const int64_t stride = strides_of(x.dims())[axis];
  for (int64_t row = 0; row * length < x.count(); ++row) {
    const int64_t first = (row / stride * stride * length) + (row % stride);
    std::vector<double> values(length);
    for (int64_t i = 0; i < length; ++i) values[i] = x.number(first + (i * stride));
    const double top = std::ranges::max(values);
    double total = 0;
    for (double& value : values) total += value = std::exp(value - top);
    for (int64_t i = 0; i < length; ++i) out.set(first + (i * stride), {.f = values[i] / total});
  }
}

std::vector<Tensor> call_plugin(const PluginCall& call, Operands in, std::span<const Type> types) {
  std::vector<Tensor> inputs = map_items(in, &Tensor::aligned);
  std::vector<Tensor> results = map_items(types, [](const Type& type) {
    return Tensor(type.element, burnish::evaluate(type.shape, {}));
  });
  if (std::ranges::none_of(results, &Tensor::count)) return results;
  const BoundOp& op = runnable_op(call, false);
  for (size_t i = 0; i < results.size(); ++i) {
    if (const auto input = op.overwritten()[i]; input && results[i].count() > 0)
      std::memcpy(results[i].mutable_data(), inputs[*input].data(), results[i].byte_count());
  }
  const auto address = [](Tensor& x) -> void* { return x.mutable_data(); };
  OpCall arguments = op.make_call(burnish::evaluate(call.seen, {}),
                                  joined(map_items(inputs, address), map_items(results, address)));
  const std::shared_ptr<void> workspace = allocate_host(op.setup().workspace_bytes);
  arguments.workspace = workspace.get();
  op.attach()->run(arguments);
  return results;
}

Tensor run_formula(const Op& op, Operands in) {
  Module module;
  Builder b(module, evaluate);
  const std::vector<Value> operands =
      map_items(in, [&](const Tensor& x) { return b.parameter({x.type(), to_shape(x.dims())}); });
  module.body.results = {spell_out(b, op, operands)};
  std::vector<int64_t> symbols(module.symbol_count);
  return run(module, in, symbols)[0];
}

Tensor only_result(const Op& op, Operands operands, const Type& result) {
  const Dims dims = burnish::evaluate(result.shape, {});
  if (const auto* constant = std::get_if<Constant>(&op)) return constant->value;
  if (is_any<Reshape, Stored, Bitcast>(op)) return {result.element, dims, operands[0].bytes()};
  if (is_composite(op)) return run_formula(op, operands);

  Tensor out(result.element, dims);
  if (is_view(op) || is_any<Pad, Concat, Gather>(op)) {
    move_elements(op, operands, out);
  } else if (const auto* sizes = std::get_if<Sizes>(&op)) {
    for (int64_t i = 0; i < out.count(); ++i) out.set(i, {.i = sizes->values[i].constant_term()});
  } else if (const auto* iota = std::get_if<Iota>(&op)) {
    const int64_t stride = strides_of(dims)[iota->axis];
    for (int64_t i = 0; i < out.count(); ++i) out.set(i, {.i = i / stride % dims[iota->axis]});
  } else if (is_any<Cast>(op)) {
    const Tensor& x = operands[0];
    for (int64_t i = 0; i < out.count(); ++i) out.set(i, convert(x.type(), out.type(), x.get(i)));
  } else if (const auto* narrow = std::get_if<Narrow>(&op)) {
    const double scale = std::exp2(-narrow->exponent);
    for (int64_t i = 0; i < out.count(); ++i)
      out.set(i, make_scalar(out.type(), operands[0].number(i) * scale));
  } else if (const auto* mapping = std::get_if<Map>(&op)) {
    map(mapping->fn, operands, out);
  } else if (const auto* scattering = std::get_if<Scatter>(&op)) {
    scatter(*scattering, operands, out);
  } else if (const auto* reduction = std::get_if<Reduce>(&op)) {
    reduce(reduction->fn, operands[0], out);
  } else if (const auto* running = std::get_if<Scan>(&op)) {
    scan(running->fn, operands[0], out);
  } else if (const auto* sort = std::get_if<ArgSort>(&op)) {
    argsort(sort->descending, operands[0], out);
  } else if (const auto* normalized = std::get_if<Softmax>(&op)) {
    softmax(normalized->axis, operands[0], out);
  } else if (const auto* packed = std::get_if<PackedMatMul>(&op)) {
    packed_matmul(*packed, operands, out);
  } else if (const auto* convolution = std::get_if<Conv>(&op)) {
    conv(*convolution, operands, out);
  } else if (const auto* attending = std::get_if<Attention>(&op)) {
    attention(*attending, operands, out);
  } else {
    ensure(is_any<MatMul>(op), "not a tensor primitive");
    matmul(operands, out);
  }
  return out;
}

}  // namespace

std::vector<Tensor> evaluate(const Op& op, Operands operands, std::span<const Type> results) {
  if (const auto* call = std::get_if<PluginCall>(&op)) return call_plugin(*call, operands, results);
  return {only_result(op, operands, results[0])};
}

}  // namespace burnish::reference
