#include "engine/source.h"

#include <filesystem>

#include "support/error.h"
#include "support/file.h"

namespace burnish {

Bytes copy_bytes(std::span<const std::byte> bytes) {
  return Bytes(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

onnx::ExternalData data_beside(const std::string& onnx_path) {
  return [onnx_path](const std::string& location) {
    if (onnx_path.empty()) {
      throw Error(text("its external data, '{}', is not at hand", location),
                  "build from the model's path");
    }
    const std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
      throw Error(text("its external data, '{}', lies outside the model's folder", location),
                  "save the model with its data beside it");
    }
    return map_file((std::filesystem::path(onnx_path).parent_path() / relative).string(),
                    "external data");
  };
}

onnx::ModelSource model_of(EngineSource& source, const onnx::ExternalData& missing) {
  return {source.model, [&source, missing](const std::string& location) {
            if (!source.external.contains(location))
              source.external.emplace(location, missing(location));
            return source.external[location];
          }};
}

Error in_model(const Error& error, const std::string& onnx_path, std::string_view subject) {
  if (onnx_path.empty()) return error;
  return Error(error.cause(), error.remedy(),
               text("{}: {}", onnx_path, error.subject().empty() ? subject : error.subject()));
}

}  // namespace burnish
