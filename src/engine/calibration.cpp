#include "burnish/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/engine_impl.h"
#include "support/error.h"

namespace burnish {
namespace {

constexpr size_t kSteps = 127;
constexpr size_t kBins = 2048;
constexpr double kPercentile = 99.99;

using Histogram = std::vector<double>;
using HostBatch = std::map<std::string, Tensor>;

double sum(std::span<const double> counts) { return std::reduce(counts.begin(), counts.end()); }

size_t percentile_bins(const Histogram& counts) {
  const double wanted = sum(counts) * kPercentile / 100;
  size_t bins = 0;
  for (double seen = 0; bins < kBins && seen < wanted;) seen += counts[bins++];
  return bins;
}

/// What is lost, in nats, by clipping to the first `bins` and merging them into int8's steps.
double divergence(const Histogram& counts, size_t bins) {
  const double total = sum(counts);
  Histogram clipped(counts.begin(), counts.begin() + static_cast<ptrdiff_t>(bins));
  clipped.back() += sum(std::span(counts).subspan(bins));
  const auto step_of = [&](size_t bin) { return bin * (kSteps + 1) / bins; };
  Histogram merged(kSteps + 1);
  Histogram used(kSteps + 1);
  for (size_t bin = 0; bin < bins; ++bin) {
    merged[step_of(bin)] += counts[bin];
    if (clipped[bin] > 0) ++used[step_of(bin)];
  }
  double nats = 0;
  for (size_t bin = 0; bin < bins; ++bin) {
    if (clipped[bin] == 0) continue;
    const double share = merged[step_of(bin)] / used[step_of(bin)];
    if (share == 0) return INFINITY;
    nats += clipped[bin] / total * std::log(clipped[bin] / share);
  }
  return nats;
}

size_t entropy_bins(Histogram counts) {
  // The spike of values near zero, as after a ReLU, would outweigh the shape of all the rest.
  counts[0] = counts[1];
  size_t best = kBins;
  double least = INFINITY;
  for (size_t bins = kBins; bins > kSteps; bins -= 8) {
    const double lost = divergence(counts, bins);
    if (lost >= least) continue;
    least = lost;
    best = bins;
  }
  return best;
}

class Observer {
 public:
  explicit Observer(const Engine& engine)
      : engine_(engine),
        context_(engine.create_context()),
        copier_(Engine::Impl::of(engine).backend->make_stream()) {
    constexpr uintptr_t kLegacyStream = 1;
    copier_->redirect(reinterpret_cast<void*>(kLegacyStream));
  }

  HostBatch copy(const Batch& batch) {
    // Binding it first refuses a bad shape or a null pointer before anything is read.
    bind(batch);
    HostBatch copied;
    for (const auto& [name, view] : batch) {
      Tensor& tensor = copied.emplace(name, Tensor(view.type, view.shape)).first->second;
      copier_->copy(tensor.mutable_data(), view.data, tensor.byte_count());
    }
    copier_->synchronize();
    return copied;
  }

  /// Runs the engine, and shows `see` each output by its position.
  void run(const HostBatch& batch, const std::function<void(size_t, std::span<const float>)>& see) {
    Batch views;
    for (const auto& [name, tensor] : batch)
      views[name] = {tensor.type(), tensor.dims(), tensor.data()};
    bind(views);
    context_.enqueue();
    for (size_t i = 0; i < engine_.outputs().size(); ++i) {
      const std::string& name = engine_.outputs()[i].name;
      values_.resize(count_of(context_.output(name).shape));
      context_.read_output(name, values_.data());
      see(i, values_);
    }
  }

 private:
  void bind(const Batch& batch) {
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

  const Engine& engine_;
  Context context_;
  std::unique_ptr<Stream> copier_;
  std::vector<float> values_;
};

/// Lowers each limit from the largest magnitude to the one that `method` keeps.
void clip(std::vector<double>& limits, Observer& observer, std::span<const HostBatch> batches,
          CalibrationMethod method) {
  std::vector<Histogram> counts(limits.size(), Histogram(kBins));
  for (const HostBatch& batch : batches) {
    observer.run(batch, [&](size_t output, std::span<const float> values) {
      if (limits[output] == 0) return;
      const double per_unit = kBins / limits[output];
      for (const float value : values)
        ++counts[output][static_cast<size_t>(std::fmin(std::abs(value) * per_unit, kBins - 1))];
    });
  }
  for (size_t i = 0; i < limits.size(); ++i) {
    const bool by_entropy = method == CalibrationMethod::entropy;
    const size_t bins = by_entropy ? entropy_bins(counts[i]) : percentile_bins(counts[i]);
    limits[i] *= static_cast<double>(bins) / kBins;
  }
}

}  // namespace

std::map<std::string, float> calibrate(const Engine& engine,
                                       const std::function<std::optional<Batch>()>& next_batch,
                                       CalibrationMethod method) {
  if (!Engine::Impl::of(engine).file.source.options.calibrating)
    throw Error("the engine was not built for calibrating", "set BuildOptions::calibrating");
  const std::vector<TensorInfo>& outputs = engine.outputs();
  Observer observer(engine);
  std::vector<double> limits(outputs.size());
  std::vector<HostBatch> kept;
  size_t number = 0;
  for (; const std::optional<Batch> batch = next_batch(); ++number) {
    // The other methods need a second look, once the largest magnitudes are known.
    if (method == CalibrationMethod::minmax) kept.clear();
    observer.run(kept.emplace_back(observer.copy(*batch)), [&](size_t output, auto values) {
      for (const float value : values) {
        if (!std::isfinite(value)) {
          throw Error(
              text("calibration input {} makes '{}' reach {}", number, outputs[output].name, value),
              "calibrate on data that the model computes finite values for");
        }
        limits[output] = std::max<double>(limits[output], std::abs(value));
      }
    });
  }
  if (number == 0) throw Error("there are no inputs to calibrate on", "give at least one batch");
  if (method != CalibrationMethod::minmax) clip(limits, observer, kept, method);
  std::map<std::string, float> scales;
  for (size_t i = 0; i < outputs.size(); ++i)
    scales[outputs[i].name] = static_cast<float>(limits[i] / kSteps);
  return scales;
}

}  // namespace burnish
