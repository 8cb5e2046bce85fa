// The files of `burnish bench`. docs/bench.md describes them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace burnish::cli {

/// One model, at one precision and one batch size.
struct SuiteRow {
  std::string model;
  std::string precision;
  std::optional<int64_t> batch;
  /// The tool's own flags for it.
  std::vector<std::string> flags;

  std::string failure;
  double build_s = 0;
  double median_ms = 0;
  double queries_per_second = 0;
};

/// The device and every library that the results depend on, by name.
using ToolchainRecord = std::map<std::string, std::string>;

std::vector<SuiteRow> read_suite(const std::string& path);
ToolchainRecord read_lock(const std::string& path);
void write_lock(const std::string& path, const ToolchainRecord& toolchain);
void write_results(const std::string& path, const ToolchainRecord& toolchain,
                   const std::vector<SuiteRow>& rows);

}  // namespace burnish::cli
