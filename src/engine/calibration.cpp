// Finds a scale for each tensor, and then leaves in float those that cost too much.
#include "burnish/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/calibration_limits.h"
#include "engine/calibration_trials.h"
#include "engine/engine_impl.h"
#include "support/error.h"
#include "support/log.h"

namespace burnish {
namespace {

// Ranking the tensors takes runs for each, so it uses only this many of the samples.
constexpr size_t kRankingSamples = 4;

std::span<const float> floats_of(const Tensor& tensor) {
  return {static_cast<const float*>(tensor.data()), static_cast<size_t>(tensor.count())};
}

std::vector<size_t> positions_below(size_t count) {
  std::vector<size_t> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

/// Positions in `values`, from that of the greatest down.
std::vector<size_t> greatest_first(const std::vector<double>& values) {
  std::vector<size_t> order = positions_below(values.size());
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return values[i]; });
  return order;
}

struct Observations {
  std::vector<Sample> samples;
  /// For each output of the observer: the method's scale, and the one that clips nothing.
  std::vector<float> scales;
  std::vector<float> unclipped;
};

Observations observe(const Engine& observer,
                     const std::function<std::optional<Batch>()>& next_batch,
                     CalibrationMethod method, const Progress& progress) {
  SampleRunner runner(observer);
  std::vector<TensorHistogram> histograms(observer.outputs().size());
  Observations seen;
  while (const std::optional<Batch> batch = next_batch()) {
    runner.run(seen.samples.emplace_back(runner.copy(*batch)));
    for (size_t i = 0; i < histograms.size(); ++i) {
      const Tensor tensor = runner.output(i);
      for (const float value : floats_of(tensor)) {
        if (std::isfinite(value)) continue;
        throw Error(text("calibration input {} makes '{}' reach {}", seen.samples.size() - 1,
                         observer.outputs()[i].name, value),
                    "calibrate on data that the model computes finite values for");
      }
      histograms[i].survey(floats_of(tensor));
    }
  }
  if (seen.samples.empty())
    throw Error("there are no inputs to calibrate on", "give at least one batch");
  for (size_t done = 0; method != CalibrationMethod::minmax && done < seen.samples.size(); ++done) {
    runner.run(seen.samples[done]);
    for (size_t i = 0; i < histograms.size(); ++i) histograms[i].count(floats_of(runner.output(i)));
    if (progress) progress("Finding scales", done + 1, seen.samples.size());
  }
  for (const TensorHistogram& each : histograms) {
    seen.scales.push_back(static_cast<float>(each.limit(method) / kInt8Steps));
    seen.unclipped.push_back(static_cast<float>(each.largest() / kInt8Steps));
  }
  return seen;
}

/// Quantizes all tensors, and clips none if clipping is most of the error. Returns the error.
double try_every_tensor(Observations& seen, ScaleTrials& trials, double tolerance) {
  const std::vector<size_t> all = positions_below(seen.samples.size());
  const double clipped = trials.error(seen.scales, all);
  if (seen.unclipped == seen.scales) return clipped;
  const double whole = trials.error(seen.unclipped, all);
  if (!(whole <= tolerance && 2 * whole < clipped)) return clipped;
  seen.scales = seen.unclipped;
  return whole;
}

/// Quantizes each tensor alone, and gives it the better of its two scales. Returns the errors.
std::vector<double> try_each_tensor(Observations& seen, ScaleTrials& trials,
                                    std::span<const size_t> samples) {
  std::vector<double> costs;
  for (size_t i = 0; i < seen.scales.size(); ++i) {
    const auto cost_of = [&](float scale) {
      std::vector<float> alone(seen.scales.size());
      alone[i] = scale;
      return trials.error(alone, samples);
    };
    const double clipped = cost_of(seen.scales[i]);
    const double whole = seen.unclipped[i] == seen.scales[i] ? clipped : cost_of(seen.unclipped[i]);
    if (whole < clipped) seen.scales[i] = seen.unclipped[i];
    costs.push_back(std::min(whole, clipped));
  }
  return costs;
}

/// A few samples, evenly from the one that suffers most under `scales` down.
std::vector<size_t> ranking_samples(ScaleTrials& trials, std::span<const float> scales,
                                    size_t count) {
  if (count <= kRankingSamples) return positions_below(count);
  std::vector<double> errors;
  for (size_t i = 0; i < count; ++i) errors.push_back(trials.error(scales, std::span(&i, 1)));
  const std::vector<size_t> order = greatest_first(errors);
  std::vector<size_t> chosen;
  for (size_t i = 0; i < kRankingSamples; ++i) chosen.push_back(order[i * count / kRankingSamples]);
  return chosen;
}

/// Sets to 0 the scales of as few of the costliest tensors as it takes. Returns the error then.
double keep_costly_in_float(Observations& seen, ScaleTrials& trials, double tolerance) {
  const std::vector<size_t> all = positions_below(seen.samples.size());
  const std::vector<size_t> costliest = greatest_first(
      try_each_tensor(seen, trials, ranking_samples(trials, seen.scales, all.size())));
  const auto without = [&](size_t count) {
    std::vector<float> scales = seen.scales;
    for (size_t i = 0; i < count; ++i) scales[costliest[i]] = 0;
    return scales;
  };
  // A bisection, in which `enough` is always a count that was seen to do, or else all of them.
  size_t enough = costliest.size();
  double error = 0;
  for (size_t fewest = 0; fewest < enough;) {
    const size_t count = std::midpoint(fewest, enough);
    if (const double tried = trials.error(without(count), all); tried <= tolerance) {
      enough = count;
      error = tried;
    } else {
      fewest = count + 1;
    }
  }
  seen.scales = without(enough);
  return error;
}

}  // namespace

std::map<std::string, float> calibrate(const Engine& engine,
                                       const std::function<std::optional<Batch>()>& next_batch,
                                       CalibrationMethod method, double tolerance,
                                       const Progress& progress) {
  const BuildOptions options = Engine::Impl::of(engine).state()->file.source.options;
  const LogScope logging(options.log);
  if (!options.calibrating)
    throw Error("the engine was not built for calibrating", "set BuildOptions::calibrating");
  if (!(tolerance > 0)) {
    throw Error(text("the calibration's tolerance is {}", tolerance),
                text("give a relative error above 0, such as {}", kCalibrationTolerance));
  }
  Observations seen = observe(engine, next_batch, method, progress);
  ScaleTrials trials(engine, seen.samples, progress);
  const double at_first = try_every_tensor(seen, trials, tolerance);
  const double error =
      at_first <= tolerance ? at_first : keep_costly_in_float(seen, trials, tolerance);

  std::map<std::string, float> scales;
  std::vector<std::string_view> in_float;
  for (size_t i = 0; i < seen.scales.size(); ++i) {
    scales[engine.outputs()[i].name] = seen.scales[i];
    if (seen.scales[i] == 0) in_float.push_back(engine.outputs()[i].name);
  }
  const std::string measured =
      text("on the samples, int8 is {:.2f}% off the float model", error * 100);
  if (in_float.empty()) {
    log_at(Severity::info, "{}, with no layer kept in float", measured);
  } else {
    log_at(Severity::warning,
           "{}, and {:.2f}% with every layer quantized; the layers that read {} of {} tensors stay "
           "in float: {}",
           measured, at_first * 100, in_float.size(), scales.size(), join(in_float, ", "));
  }
  return scales;
}

}  // namespace burnish
