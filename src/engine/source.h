// Getting at a model's bytes, and at its external data.
#pragma once

#include "engine/engine_file.h"
#include "onnx/import.h"

namespace burnish {

Bytes copy_bytes(std::span<const std::byte> bytes);

/// Reads the files that lie beside a model. With an empty path, each is an Error.
onnx::ExternalData data_beside(const std::string& onnx_path);

/// `missing` supplies the files of external data that `source` does not hold yet.
onnx::ModelSource model_of(EngineSource& source, const onnx::ExternalData& missing);

/// `error`, naming the model's file if it has one. `subject` stands in if it has none of its own.
Error in_model(const Error& error, const std::string& onnx_path, std::string_view subject);

}  // namespace burnish
