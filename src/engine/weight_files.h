// The files that checkpoints are kept in.
#pragma once

#include "burnish/refit.h"
#include "engine/engine_file.h"

namespace burnish {

bool is_safetensors(std::string_view contents);

/// The result refers into `file`, and keeps it alive.
NamedWeights read_safetensors(const Bytes& file);

/// An ONNX model with its external data, from beside `path` unless that is empty.
EngineSource read_checkpoint_model(Bytes file, const std::string& path);

}  // namespace burnish
