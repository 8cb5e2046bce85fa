#include "cli/report.h"

#include <algorithm>
#include <numeric>

#include "cli/console.h"
#include "engine/front_end.h"
#include "engine/layer_limits.h"

namespace burnish::cli {
namespace {

/// At least one time, in milliseconds.
class Sample {
 public:
  explicit Sample(std::vector<double> values) : sorted_(std::move(values)) {
    std::ranges::sort(sorted_);
  }

  double sum() const { return std::accumulate(sorted_.begin(), sorted_.end(), 0.0); }
  double mean() const { return sum() / static_cast<double>(sorted_.size()); }
  double median() const {
    return (sorted_[(sorted_.size() - 1) / 2] + sorted_[sorted_.size() / 2]) / 2;
  }
  double percentile(double percent) const {
    const auto above =
        static_cast<int64_t>((100 - percent) * static_cast<double>(sorted_.size()) / 100);
    return sorted_[std::max<int64_t>(std::ssize(sorted_) - 1 - above, 0)];
  }

  std::string describe(std::span<const double> percentiles) const {
    std::string line = text("min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms",
                            sorted_.front(), sorted_.back(), mean(), median());
    for (const double percent : percentiles) {
      line += text(", percentile({:g}%) = {:g} ms", percent, percentile(percent));
    }
    return line;
  }

 private:
  std::vector<double> sorted_;
};

Sample lengths(std::span<const InferenceTimes> times, Interval InferenceTimes::* stage) {
  std::vector<double> values;
  for (const InferenceTimes& one : times) values.push_back((one.*stage).length);
  return Sample(std::move(values));
}

Sample latencies(std::span<const InferenceTimes> times) {
  std::vector<double> values;
  for (const InferenceTimes& one : times) values.push_back(one.latency());
  return Sample(std::move(values));
}

// A fast model has thousands of these lines, which would bury the rest: only the ends are shown.
void print_averages(std::span<const InferenceTimes> times, size_t runs) {
  constexpr size_t kLinesAtEachEnd = 5;
  const size_t lines = times.size() / runs;
  if (lines == 0) return;
  say("=== Trace details ===");
  say("Trace averages of {} runs:", runs);
  for (size_t line = 0; line < lines; ++line) {
    if (line == kLinesAtEachEnd && lines > 2 * kLinesAtEachEnd) {
      say("... Omitting {} lines", lines - 2 * kLinesAtEachEnd);
      line = lines - kLinesAtEachEnd;
    }
    const auto group = times.subspan(line * runs, runs);
    say("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)", runs,
        lengths(group, &InferenceTimes::compute).mean(), latencies(group).mean(),
        lengths(group, &InferenceTimes::enqueue).mean());
  }
}

LayerTime layer_time(std::string name, const Sample& sample, double whole) {
  return {std::move(name), sample.sum(), sample.mean(), sample.median(),
          whole > 0 ? 100 * sample.sum() / whole : 0};
}

}  // namespace

double median_compute_ms(const Measurements& measurements) {
  return lengths(measurements.times, &InferenceTimes::compute).median();
}

LayerProfile summarize_profile(const Engine& engine, const Measurements& measurements) {
  const std::vector<std::vector<double>>& by_layer = measurements.layer_times;
  LayerProfile profile{by_layer.empty() ? 1 : by_layer[0].size()};
  std::vector<double> by_run(profile.runs);
  for (const std::vector<double>& times : by_layer) {
    std::ranges::transform(by_run, times, by_run.begin(), std::plus());
  }
  const Sample whole(by_run);
  profile.whole = layer_time("Total", whole, whole.sum());
  const std::vector<LayerInfo> layers = engine.layers();
  for (size_t i = 0; i < by_layer.size(); ++i) {
    profile.layers.push_back(layer_time(layers[i].name, Sample(by_layer[i]), whole.sum()));
  }
  return profile;
}

void print_summary(const Measurements& measurements, const Options& options) {
  const std::span<const InferenceTimes> times = measurements.times;
  const double seconds = measurements.wall_seconds;
  say("Warmup completed {} queries over {:g} ms", measurements.warm_up_count,
      options.timing.warm_up_ms);
  say("Timing trace has {} queries over {:g} s", measurements.count, seconds);
  if (std::ssize(times) < measurements.count)
    say("The latencies below are of {} of them, evenly spread", times.size());
  print_averages(times, options.report.average_runs);

  const std::vector<double>& percentiles = options.report.percentiles;
  const Sample compute = lengths(times, &InferenceTimes::compute);
  say("=== Performance summary ===");
  say("Throughput: {:g} qps", static_cast<double>(measurements.count) / seconds);
  say("Latency: {}", latencies(times).describe(percentiles));
  say("Enqueue Time: {}", lengths(times, &InferenceTimes::enqueue).describe(percentiles));
  say("H2D Latency: {}", lengths(times, &InferenceTimes::upload).describe(percentiles));
  say("GPU Compute Time: {}", compute.describe(percentiles));
  say("D2H Latency: {}", lengths(times, &InferenceTimes::download).describe(percentiles));
  say("Total Host Walltime: {:g} s", seconds);
  say("Total GPU Compute Time: {:g} s", measurements.compute_seconds);
}

void print_outputs(const Engine& engine, std::span<const Tensor> outputs) {
  say("Output Tensors:");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs[i];
    say("{}: ({})", engine.outputs()[i].name, format_dims(output.dims()));
    std::string values;
    for (int64_t k = 0; k < output.count(); ++k) {
      if (k > 0) values += ' ';
      values += is_float(output.type())          ? text("{:g}", output.number(k))
                : output.type() == DataType::u64 ? std::to_string(uint64_t(output.get(k).i))
                                                 : std::to_string(output.get(k).i);
    }
    say("{}", values);
  }
}

void print_profile(const LayerProfile& profile) {
  const auto print_row = [](const LayerTime& layer) {
    say("{:>11.2f}{:>13.4f}{:>13.4f}{:>10.1f}   {}", layer.total, layer.average, layer.median,
        layer.percentage, layer.name);
  };
  say("=== Profile ({} iterations ) ===", profile.runs);
  say("{:>11}{:>13}{:>13}{:>10}   Layer", "Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)");
  std::ranges::for_each(profile.layers, print_row);
  print_row(profile.whole);
}

void print_limits(const Engine& engine, std::span<const Tensor> inputs,
                  const LayerProfile& profile) {
  struct Row {
    const LayerTime* layer;
    double least;
    const char* bound;
  };
  const auto limits =
      layer_limits(engine, map_items(inputs, [](const Tensor& input) { return input.dims(); }));
  std::vector<Row> rows;
  for (size_t i = 0; i < std::min(limits.size(), profile.layers.size()); ++i) {
    const std::optional<LayerLimit>& limit = limits[i];
    if (!limit || profile.layers[i].median <= 0) continue;
    rows.push_back({&profile.layers[i], std::max(limit->memory, limit->arithmetic),
                    limit->arithmetic > limit->memory ? "arithmetic" : "memory"});
  }
  if (rows.empty()) return;
  std::ranges::stable_sort(rows, {}, [](const Row& row) { return row.least - row.layer->median; });
  say("=== Limits (the layer that loses most time comes first) ===");
  say("{:>11}{:>13}{:>10}{:>13}   Layer", "Median(ms)", "Limit(ms)", "Share(%)", "Bound by");
  for (const Row& row : rows) {
    say("{:>11.4f}{:>13.4f}{:>10.1f}{:>13}   {}", row.layer->median, row.least,
        100 * row.least / row.layer->median, row.bound, row.layer->name);
  }
}

void print_layers(const Engine& engine, bool detailed) {
  say("Layer Information:\nLayers:");
  const auto show = [](const LayerTensor& tensor) {
    return text("{}: {} {}", tensor.name, name_of(tensor.type), format_dims(tensor.shape));
  };
  for (const LayerDetails& layer : layer_details(engine)) {
    if (detailed) {
      say("Name: {}, LayerType: {}, Inputs: [{}], Outputs: [{}], TacticName: {}", layer.info.name,
          layer.kind, join(layer.inputs, ", ", show), join(layer.outputs, ", ", show),
          layer.info.tactic);
    } else {
      say("{}", layer.info.name);
    }
  }
  say("Bindings:");
  for (const TensorInfo& input : engine.inputs()) say("{}", input.name);
  for (const TensorInfo& output : engine.outputs()) say("{}", output.name);
}

}  // namespace burnish::cli
