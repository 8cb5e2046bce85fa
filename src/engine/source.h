// Getting at a model's bytes, and at its external data.
#pragma once

#include "engine/engine_file.h"
#include "onnx/import.h"

namespace burnish {

/// Starts the locations of the weights that a refit has moved out of a model. No model that is read
/// from a file can use it, as it lies outside the model's folder.
inline constexpr std::string_view kOwnLocation = "/weights/";

/// Whether this is such a weight, and the engine was saved without it. It is imported as zeros.
bool is_stripped(const ExternalParts& parts, const onnx::ExternalRange& range);

Bytes copy_bytes(std::span<const std::byte> bytes);

/// Gives `source` its own copy of the model, and of the external data beside `onnx_path`, unless it
/// has that already. Without a path there is none.
void complete_source(EngineSource& source, const std::string& onnx_path);

/// The result refers to `source`.
onnx::ModelSource model_of(const EngineSource& source);

/// `error`, naming the model's file if it has one. `subject` stands in if it has none of its own.
Error in_model(const Error& error, const std::string& onnx_path, std::string_view subject);

/// `parts`, without any byte that no tensor of `model` refers to.
ExternalParts used_parts(const ExternalParts& parts, const Bytes& model);

/// The model's file and those of its external data, by their real paths.
std::vector<NamedFile> files_of_model(const Bytes& model, const std::string& onnx_path);

}  // namespace burnish
