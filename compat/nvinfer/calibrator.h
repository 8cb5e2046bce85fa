#pragma once

#include "burnish/model.h"
#include "config.h"

namespace burnish::compat {

/// The scales for a build with kINT8: the calibrator's, and over them `options.scales`, which come
/// from dynamic ranges. There are none for a model with Q/DQ nodes.
std::map<std::string, float> find_scales(const OnnxModel& model, const BuildOptions& options,
                                         const BuilderConfig& config, bool implicit_batch);

}  // namespace burnish::compat
