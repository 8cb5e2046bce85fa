#include "engine/calibration_trials.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <ranges>
#include <set>

#include "engine/engine_impl.h"
#include "onnx/proto.h"

namespace burnish {
namespace {

// Float outputs beyond this are computed again for each trial.
constexpr size_t kMostKeptBytes = size_t{1} << 30;

using TensorNames = std::set<std::string_view>;

bool any_among(std::span<const std::string_view> names, const TensorNames& set) {
  return std::ranges::any_of(
      names, [&](std::string_view name) { return !name.empty() && set.contains(name); });
}

/// With those that its subgraphs read.
std::vector<std::string_view> tensors_read_by(const onnx::NodeProto& node) {
  std::vector<std::string_view> names = node.inputs;
  for (const onnx::Attribute& attribute : node.attributes) {
    const auto* body = std::get_if<std::shared_ptr<const onnx::Graph>>(&attribute.value);
    if (body == nullptr) continue;
    for (const onnx::NodeProto& inner : (*body)->nodes)
      std::ranges::copy(tensors_read_by(inner), std::back_inserter(names));
  }
  std::erase(names, "");
  return names;
}

bool selects(const onnx::NodeProto& node) {
  const std::string_view op = node.op_type;
  return op == "ArgMax" || op == "ArgMin" || op == "TopK" || op == "NonZero" ||
         op.starts_with("Greater") || op.starts_with("Less") || op == "NonMaxSuppression" ||
         op.find("NMS") != op.npos;
}

/// The tensors to compare. The least noise changes what a final TopK, threshold or NMS selects, so
/// what they choose from stands in for the outputs that follow them.
std::vector<std::string> compared_tensors(const onnx::Graph& graph, const TensorNames& quantized,
                                          const std::vector<std::string>& outputs) {
  TensorNames before = quantized;
  for (const onnx::NodeProto& node : std::views::reverse(graph.nodes)) {
    if (any_among(node.outputs, before))
      std::ranges::copy(tensors_read_by(node), std::inserter(before, before.end()));
  }
  TensorNames affected = quantized;
  TensorNames selected;
  for (const onnx::NodeProto& node : graph.nodes) {
    const std::vector<std::string_view> read = tensors_read_by(node);
    if (!any_among(read, affected)) continue;
    affected.insert(node.outputs.begin(), node.outputs.end());
    if (any_among(read, selected) || (selects(node) && !any_among(node.outputs, before)))
      selected.insert(node.outputs.begin(), node.outputs.end());
  }
  TensorNames compared(outputs.begin(), outputs.end());
  if (outputs.empty()) {
    for (const onnx::ValueInfo& output : graph.outputs) compared.insert(output.name);
  }
  for (const onnx::NodeProto& node : std::views::reverse(graph.nodes)) {
    // A sequence cannot be an output, so what it was made from stands in for it too.
    const bool is_sequence = node.op_type.ends_with("ToSequence") ||
                             (node.op_type.starts_with("Sequence") && node.op_type != "SequenceAt");
    if (!any_among(node.outputs, compared) || !(is_sequence || any_among(node.outputs, selected)))
      continue;
    for (const std::string_view output : node.outputs) compared.erase(output);
    for (const std::string_view input : tensors_read_by(node)) {
      if (affected.contains(input)) compared.insert(input);
    }
  }
  return {compared.begin(), compared.end()};
}

Engine build_for_trials(const Engine& observer) {
  EngineSource source = Engine::Impl::of(observer).state()->file.source;
  source.scales_are_input = true;
  BuildOptions options = source.options;
  options.calibrating = options.fp16 = options.bf16 = false;
  options.int8 = true;
  options.optimization_level = 0;
  options.device = observer.device();
  options.timing_cache.clear();
  options.output_types.clear();
  options.output_formats.clear();
  options.scales.clear();
  TensorNames quantized;
  for (const TensorInfo& tensor : observer.outputs()) {
    options.scales[tensor.name] = 1;
    quantized.insert(tensor.name);
  }
  onnx::Graph graph = onnx::parse_model(source.model.view()).graph;
  onnx::Repairs repairs;
  onnx::order_nodes(graph, repairs);
  options.outputs = compared_tensors(graph, quantized, options.outputs);
  return build_engine(std::move(source), {}, options);
}

/// The root mean square of the relative errors of an output's rows, which lie along its last axis.
/// Each row counts the same, so that a huge one cannot hide the loss of the others.
class RowErrors {
 public:
  void add(const Tensor& got, const Tensor& want) {
    const int64_t width = want.dims().size() < 2 ? 1 : std::max<int64_t>(want.dims().back(), 1);
    const int64_t rows = want.count() / width;
    if (got.dims() != want.dims()) {
      squares_ += static_cast<double>(rows + 1);
      rows_ += rows + 1;
      return;
    }
    std::vector<double> errors(rows);
    std::vector<double> norms(rows);
    for (int64_t i = 0; i < want.count(); ++i) {
      const double ours = got.number(i);
      const double exact = want.number(i);
      if (std::isfinite(exact)) norms[i / width] += exact * exact;
      if (ours != exact && !std::isnan(exact)) errors[i / width] += (ours - exact) * (ours - exact);
    }
    // A row near zero is judged by the size of a usual one.
    const double usual = median_above_zero(norms);
    for (int64_t row = 0; row < rows; ++row) {
      if (errors[row] == 0) continue;
      const double square = errors[row] / std::max(norms[row], usual);
      squares_ += std::isfinite(square) ? square : 1;
    }
    rows_ += rows;
  }

  double value() const { return rows_ == 0 ? 0 : std::sqrt(squares_ / static_cast<double>(rows_)); }

 private:
  static double median_above_zero(std::vector<double> values) {
    std::erase(values, 0);
    if (values.empty()) return 0;
    const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
    std::ranges::nth_element(values, middle);
    return *middle;
  }

  double squares_ = 0;
  int64_t rows_ = 0;
};

}  // namespace

Sample SampleRunner::copy(const Batch& batch) {
  // Binding it first refuses a bad shape or a null pointer before anything is read.
  bind(batch);
  constexpr uintptr_t kLegacyStream = 1;
  const std::unique_ptr<Stream> copier = Engine::Impl::of(engine_).backend->make_stream();
  copier->redirect(reinterpret_cast<void*>(kLegacyStream));
  Sample sample;
  for (const auto& [name, view] : batch) {
    Tensor& tensor = sample.emplace(name, Tensor(view.type, view.shape)).first->second;
    copier->copy(tensor.mutable_data(), view.data, tensor.byte_count());
  }
  copier->synchronize();
  return sample;
}

void SampleRunner::run(const Sample& sample) {
  Batch views;
  for (const auto& [name, tensor] : sample)
    views[name] = {tensor.type(), tensor.dims(), tensor.data()};
  bind(views);
  context_.enqueue();
  context_.synchronize();
}

Tensor SampleRunner::output(size_t position) {
  const std::string& name = engine_.outputs()[position].name;
  const TensorView view = context_.output(name);
  Tensor tensor(view.type, view.shape);
  context_.read_output(name, tensor.mutable_data());
  return tensor;
}

void SampleRunner::bind(const Batch& batch) {
  for (const TensorInfo& input : engine_.inputs()) {
    if (batch.contains(input.name)) continue;
    throw Error(text("a batch to calibrate on lacks input '{}'", input.name), "give every input");
  }
  for (size_t profile = 0;; ++profile) {
    try {
      context_.use_profile(profile);
      for (const auto& [name, view] : batch) context_.set_input(name, view, Location::host);
      return;
    } catch (const Error&) {
      if (profile + 1 == engine_.profile_count()) throw;
    }
  }
}

ScaleTrials::ScaleTrials(const Engine& observer, std::span<const Sample> samples, Progress progress)
    : engine_(build_for_trials(observer)),
      runner_(engine_),
      samples_(samples),
      progress_(std::move(progress)) {}

double ScaleTrials::error(std::span<const float> scales, std::span<const size_t> positions) {
  std::vector<RowErrors> errors(engine_.outputs().size());
  for (size_t done = 0; done < positions.size(); ++done) {
    const std::vector<Tensor> want = float_outputs(positions[done], scales.size());
    const std::vector<Tensor> got = run(scales, positions[done]);
    for (size_t i = 0; i < errors.size(); ++i) errors[i].add(got[i], want[i]);
    if (progress_) progress_("Trying scales", done + 1, positions.size());
  }
  return std::ranges::max(errors, {}, &RowErrors::value).value();
}

std::vector<Tensor> ScaleTrials::run(std::span<const float> scales, size_t position) {
  Tensor given(DataType::f32, {std::ssize(scales)});
  std::ranges::copy(scales, static_cast<float*>(given.mutable_data()));
  Sample sample = samples_[position];
  sample[engine_.inputs().back().name] = given;
  runner_.run(sample);
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < engine_.outputs().size(); ++i) outputs.push_back(runner_.output(i));
  return outputs;
}

std::vector<Tensor> ScaleTrials::float_outputs(size_t position, size_t scale_count) {
  if (const auto found = kept_.find(position); found != kept_.end()) return found->second;
  std::vector<Tensor> outputs = run(std::vector<float>(scale_count), position);
  if (kept_bytes_ < kMostKeptBytes) {
    for (const Tensor& output : outputs) kept_bytes_ += output.byte_count();
    kept_[position] = outputs;
  }
  return outputs;
}

}  // namespace burnish
