#include "engine/weight_files.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "engine/compile.h"
#include "engine/source.h"
#include "engine/source_weights.h"
#include "support/error.h"

namespace burnish {
namespace {

DataType safetensors_type(const std::string& name, const std::string& tensor) {
  using enum DataType;
  const std::map<std::string, DataType> types{
      {"BOOL", boolean}, {"U8", u8},          {"I8", i8},          {"U16", u16},
      {"I16", i16},      {"U32", u32},        {"I32", i32},        {"U64", u64},
      {"I64", i64},      {"F16", f16},        {"BF16", bf16},      {"F32", f32},
      {"F64", f64},      {"F8_E4M3", f8e4m3}, {"F8_E5M2", f8e5m2}, {"F8_E8M0", f8e8m0},
  };
  if (const auto found = types.find(name); found != types.end()) return found->second;
  throw Error(text("'{}' has the type {}, which cannot be read", tensor, name),
              "give the weights as an ONNX model");
}

NamedWeights weights_in(Bytes file, const std::string& path, const std::set<std::string>& skipped) {
  try {
    return reporting_exhaustion([&] {
      if (is_safetensors(file.view())) return read_safetensors(detach_from_file(file));
      const EngineSource source = read_checkpoint_model(std::move(file), path);
      const SourceWeights found(source);
      NamedWeights weights;
      for (const onnx::FoundWeight& weight : found.all()) {
        const WeightInfo& info = weight.info;
        if (!skipped.contains(info.name) && !skipped.contains(info.follows))
          weights[info.name] = found.read(weight);
      }
      return weights;
    });
  } catch (const Error& error) {
    throw in_model(error, path, "its weights cannot be read");
  }
}

}  // namespace

// It starts with the length of a JSON object, in eight bytes.
bool is_safetensors(std::string_view contents) {
  return contents.size() > sizeof(uint64_t) && contents.substr(4, 5) == std::string("\0\0\0\0{", 5);
}

NamedWeights read_safetensors(const Bytes& file) {
  constexpr const char* kRemedy = "copy or save the file again";
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  if (length > file.size() - sizeof length) throw Error("it is cut short", kRemedy);
  const std::string_view data = file.view().substr(sizeof length + length);
  const auto owner = std::make_shared<const Bytes>(file);
  NamedWeights weights;
  try {
    const auto header = nlohmann::json::parse(file.view().substr(sizeof length, length));
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      const DataType type = safetensors_type(entry.at("dtype").get<std::string>(), name);
      const auto shape = entry.at("shape").get<Dims>();
      const auto [start, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
      if (start > end || end > data.size() || end - start != count_of(shape) * size_of(type))
        throw Error(text("it is cut short, or the data of '{}' is of another size", name), kRemedy);
      weights[name] = {{type, shape, data.data() + start}, Location::host, owner};
    }
  } catch (const nlohmann::json::exception&) {
    throw Error("its header is damaged", kRemedy);
  }
  return weights;
}

EngineSource read_checkpoint_model(Bytes file, const std::string& path) {
  EngineSource source{std::move(file)};
  complete_source(source, path);
  return source;
}

NamedWeights read_weight_file(const std::string& path) {
  return weights_in(map_file(path, "file of weights"), path, {});
}

NamedWeights read_weight_file(std::span<const std::byte> contents, const std::string& path,
                              const std::set<std::string>& skipped) {
  return weights_in(copy_bytes(contents), path, skipped);
}

}  // namespace burnish
