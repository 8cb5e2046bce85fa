#include "calibrator.h"

#include <algorithm>

#include "burnish/calibration.h"

namespace burnish::compat {
namespace {

using Scales = std::map<std::string, float>;

std::optional<Batch> next_batch(nv::IInt8Calibrator& calibrator, const Engine& observer) {
  const std::vector<TensorInfo>& inputs = observer.inputs();
  std::vector<void*> addresses(inputs.size());
  std::vector<const char*> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), [](const auto& info) { return info.name.c_str(); });
  const bool has_more =
      calibrator.getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size()));
  // A calibrator that failed must not be taken for one that has ended.
  stop_if_wanted();
  if (!has_more) return std::nullopt;
  Batch batch;
  for (size_t i = 0; i < inputs.size(); ++i)
    batch[inputs[i].name] = {inputs[i].type, inputs[i].range.opt, addresses[i]};
  return batch;
}

BuildOptions observing(BuildOptions options, const BuilderConfig& config, bool implicit_batch) {
  options.calibrating = true;
  options.fp16 = options.bf16 = false;
  options.optimization_level = 0;
  options.scales.clear();
  options.more_profiles.clear();
  for (const auto& [input, range] : config.calibration_ranges()) options.shapes[input] = range;
  if (!implicit_batch) return options;
  const int32_t batch = config.getInt8Calibrator()->getBatchSize();
  if (batch < 1)
    throw Error("the calibrator's batch size is " + std::to_string(batch), "give 1 or more");
  for (auto& [input, range] : options.shapes) range.opt[0] = range.max[0] = batch;
  return options;
}

CalibrationMethod method_of(nv::CalibrationAlgoType algorithm) {
  switch (algorithm) {
    case nv::CalibrationAlgoType::kMINMAX_CALIBRATION: return CalibrationMethod::minmax;
    case nv::CalibrationAlgoType::kLEGACY_CALIBRATION: return CalibrationMethod::percentile;
    default: return CalibrationMethod::entropy;
  }
}

Scales calibrated(const OnnxModel& model, const BuildOptions& options, const BuilderConfig& config,
                  bool implicit_batch) {
  nv::IInt8Calibrator& calibrator = *config.getInt8Calibrator();
  size_t length = 0;
  const void* const cached = calibrator.readCalibrationCache(length);
  if (cached != nullptr && length > 0)
    return parse_calibration_cache({static_cast<const char*>(cached), length});

  const CalibrationMethod method = method_of(calibrator.getAlgorithm());
  const Engine observer = model.build(observing(options, config, implicit_batch));
  Scales scales = calibrate(
      observer, [&] { return next_batch(calibrator, observer); }, method, kCalibrationTolerance,
      options.progress);
  const std::string cache = format_calibration_cache(scales, method);
  calibrator.writeCalibrationCache(cache.data(), cache.size());
  return scales;
}

}  // namespace

Scales find_scales(const OnnxModel& model, const BuildOptions& options, const BuilderConfig& config,
                   bool implicit_batch) {
  const auto quantizes = [](const OnnxNode& node) {
    return node.op_type.ends_with("uantizeLinear");
  };
  if (std::ranges::any_of(model.nodes(), quantizes)) return {};
  Scales scales = options.scales;
  if (config.getInt8Calibrator() != nullptr)
    scales.merge(calibrated(model, options, config, implicit_batch));
  if (scales.empty()) {
    throw Error("INT8 has no scales: there is no calibrator, dynamic range or Q/DQ node",
                "give the config a calibrator, or leave the flag out");
  }
  return scales;
}

}  // namespace burnish::compat
