// Finding int8 scales from sample inputs.
#pragma once

#include "burnish/burnish.h"

namespace burnish {

/// Which magnitude becomes 127: the largest, the one that loses least information, or the 99.99th
/// percentile.
enum class CalibrationMethod : uint8_t { minmax, entropy, percentile };

/// Inputs by name, in host memory or on the engine's device.
using Batch = std::map<std::string, TensorView>;

/// `BuildOptions::scales`, from an engine that was built with `calibrating`. `next_batch` gives
/// nothing at the end. Each batch is copied, after the work on the default stream, before the next
/// is asked for.
BURNISH_API std::map<std::string, float> calibrate(
    const Engine& engine, const std::function<std::optional<Batch>()>& next_batch,
    CalibrationMethod method);

/// The contents of a calibration cache, in TensorRT's format.
BURNISH_API std::string format_calibration_cache(const std::map<std::string, float>& scales,
                                                 CalibrationMethod method);
BURNISH_API std::map<std::string, float> parse_calibration_cache(std::string_view contents);

}  // namespace burnish
