#include "engine/source.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "burnish/interop.h"
#include "engine/foreign_files.h"
#include "support/error.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

using Ranges = std::vector<onnx::ExternalRange>;

size_t end_of(const onnx::ExternalRange& range) {
  return range.offset + std::min(range.length, SIZE_MAX - range.offset);
}

/// By location: in order, and joined where they touch.
std::map<std::string, Ranges> ranges_by_file(const Bytes& model) {
  Ranges all = onnx::external_ranges(onnx::parse_model(model.view()));
  std::erase_if(all, [](const onnx::ExternalRange& range) { return range.length == 0; });
  std::ranges::sort(all, {}, &onnx::ExternalRange::offset);
  std::map<std::string, Ranges> files;
  for (const onnx::ExternalRange& range : all) {
    Ranges& ranges = files[range.location];
    if (ranges.empty() || range.offset > end_of(ranges.back())) ranges.push_back(range);
    ranges.back().length = std::max(end_of(ranges.back()), end_of(range)) - ranges.back().offset;
  }
  return files;
}

bool lies_under(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

std::string path_beside(const std::string& onnx_path, const std::string& location) {
  return fs::path(onnx_path).parent_path() / fs::path(location).lexically_normal();
}

std::optional<Bytes> find_part(const ExternalParts& parts, const onnx::ExternalRange& range) {
  const auto file = parts.find(range.location);
  if (file == parts.end()) return std::nullopt;
  const auto after = file->second.upper_bound(range.offset);
  if (after == file->second.begin()) return std::nullopt;
  const auto& [start, bytes] = *std::prev(after);
  const size_t skipped = range.offset - start;
  if (skipped > bytes.size() || range.length > bytes.size() - skipped) return std::nullopt;
  return bytes.share(bytes.view().substr(skipped, range.length));
}

/// What `model` needs of the files beside `onnx_path`. Throws an Error for one that lies elsewhere.
ExternalParts read_external_data(const Bytes& model, const std::string& onnx_path) {
  ExternalParts parts;
  for (const auto& [location, ranges] : ranges_by_file(model)) {
    const Bytes file = map_file(external_data_file(onnx_path, location), "external data");
    refuse_foreign_data(file.view(), location);
    const size_t start = ranges.front().offset;
    const size_t end = end_of(ranges.back());
    if (end > file.size() || start >= end) {
      throw Error(text("its data runs past the end of '{}'", location),
                  "copy that file again: it is cut short, or belongs to another model");
    }
    parts[location][start] = detach_from_file(file.share(file.view().substr(start, end - start)));
  }
  return parts;
}

Bytes external_bytes(const ExternalParts& parts, const onnx::ExternalRange& range) {
  if (range.length == 0) return Bytes(std::string());
  if (const auto bytes = find_part(parts, range)) return *bytes;
  if (is_stripped(parts, range)) return onnx::zero_bytes(range.length);
  throw Error(text("its external data, '{}', is not at hand", range.location),
              "build from the model's path");
}

}  // namespace

// In Hugging Face's cache, the model and its data are both links into one other folder.
std::string external_data_file(const std::string& onnx_path, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    throw Error(text("its external data, '{}', lies outside the model's folder", location),
                "save the model with its data beside it");
  }
  const std::string real = real_path(path_beside(onnx_path, location));
  if (lies_under(real, real_path(fs::path(onnx_path).parent_path() / ".")) ||
      lies_under(real, fs::path(real_path(onnx_path)).parent_path())) {
    return path_beside(onnx_path, location);
  }
  throw Error(text("its external data, '{}', is a link to '{}', outside the model's folder",
                   location, real),
              "if that is the file that you mean, put it or a copy in the link's place");
}

bool is_stripped(const ExternalParts& parts, const onnx::ExternalRange& range) {
  return range.location.starts_with(kOwnLocation) && range.length > 0 && !find_part(parts, range);
}

ExternalParts used_parts(const ExternalParts& parts, const Bytes& model) {
  ExternalParts used;
  if (parts.empty()) return used;
  for (const auto& [location, ranges] : ranges_by_file(model)) {
    for (const onnx::ExternalRange& range : ranges) {
      if (const auto bytes = find_part(parts, range)) used[location][range.offset] = *bytes;
    }
  }
  return used;
}

std::vector<NamedFile> files_of_model(const Bytes& model, const std::string& onnx_path) {
  std::vector<NamedFile> files{{"the model", real_path(onnx_path)}};
  for (const auto& entry : ranges_by_file(model))
    files.push_back({"the model's weights", real_path(path_beside(onnx_path, entry.first))});
  return files;
}

Bytes copy_bytes(std::span<const std::byte> bytes) {
  return Bytes(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

void complete_source(EngineSource& source, const std::string& onnx_path) {
  refuse_foreign_model(source.model.view());
  if (onnx_path.empty() || !source.origins.empty()) return;
  std::vector<NamedFile> origins = files_of_model(source.model, onnx_path);
  source.model = detach_from_file(source.model);
  source.external = read_external_data(source.model, onnx_path);
  source.origins = std::move(origins);
}

onnx::ModelSource model_of(const EngineSource& source) {
  return {.bytes = source.model,
          .external = std::bind_front(external_bytes, std::cref(source.external)),
          .scales_are_input = source.scales_are_input,
          .saved_ops = &source.plugin_states};
}

Error in_model(const Error& error, const std::string& onnx_path, std::string_view subject) {
  if (onnx_path.empty()) return error;
  return Error(error.cause(), error.remedy(),
               text("{}: {}", onnx_path, error.subject().empty() ? subject : error.subject()));
}

}  // namespace burnish
