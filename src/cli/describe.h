// Models and engines in words, a fact to a line.
#pragma once

#include "engine/engine_file.h"
#include "onnx/proto.h"

namespace burnish::cli {

using Lines = std::vector<std::string>;

double mebibytes(size_t bytes);

/// The result refers into `file`. Errors name `path`.
onnx::Model read_model(const Bytes& file, const std::string& path);
EngineFile read_engine_file(const std::string& path);

Lines describe_model(const onnx::Model& model);
/// The options that an engine was built with.
Lines describe_source(const EngineSource& source);
Lines describe_plans(const EngineFile& file);
/// Its inputs in each profile, its outputs and its size.
Lines describe_engine(const Engine& engine);

}  // namespace burnish::cli
