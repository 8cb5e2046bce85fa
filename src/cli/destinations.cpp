#include "cli/destinations.h"

#include "burnish/interop.h"
#include "support/format.h"

namespace burnish::cli {
namespace {

constexpr const char* kEngineRole = "the engine";
constexpr const char* kTimingCacheRole = "the timing cache";

std::vector<NamedFile> those_given(std::vector<NamedFile> files) {
  std::erase_if(files, [](const NamedFile& file) { return file.path.empty(); });
  return files;
}

}  // namespace

std::vector<NamedFile> files_read(const Options& options) {
  std::vector<NamedFile> files{{"the model", options.onnx},
                               {kEngineRole, options.load_engine},
                               {"the calibration cache", options.calibration_cache},
                               {kTimingCacheRole, options.build.timing_cache}};
  for (const std::string& model : {options.onnx, options.refit_file}) {
    if (model.empty()) continue;
    for (std::string& path : model_files(model))
      files.push_back({"the model's weights", std::move(path)});
  }
  for (const std::string& path : options.plugins) files.push_back({"a library of plugins", path});
  for (const auto& [number, sample] : options.samples) {
    for (const auto& [name, path] : sample.inputs)
      files.push_back({text("the values of input '{}'", name), path});
    for (const auto& [name, path] : sample.outputs)
      files.push_back({text("the reference for output '{}'", name), path});
  }
  return those_given(std::move(files));
}

std::vector<NamedFile> files_written(const Options& options) {
  const ReportOptions& report = options.report;
  std::vector<NamedFile> files{{kEngineRole, options.save_engine},
                               {kTimingCacheRole, options.build.timing_cache},
                               {"the file of --exportTimes", report.times_file},
                               {"the file of --exportOutput", report.output_file},
                               {"the file of --exportProfile", report.profile_file},
                               {"the file of --exportLayerInfo", report.layers_file},
                               {"the page", report.page_file}};
  for (const auto& [name, path] : report.tensor_files)
    files.push_back({text("the values of tensor '{}'", name), path});
  return those_given(std::move(files));
}

void check_destinations(std::vector<NamedFile> read, std::span<const NamedFile> written) {
  for (const NamedFile& file : written) {
    // An engine or a cache may replace its own earlier state.
    std::vector<NamedFile> others = read;
    std::erase_if(others, [&](const NamedFile& other) { return other.role == file.role; });
    check_spares(file.path, others);
    read.push_back(file);
  }
}

void check_destinations(const Options& options) {
  const std::vector<NamedFile> written = files_written(options);
  if (written.empty()) return;
  check_destinations(files_read(options), written);
  for (const NamedFile& file : written) {
    if (file.role != kTimingCacheRole) check_writable(file.path);
  }
}

}  // namespace burnish::cli
