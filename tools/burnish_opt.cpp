// Runs passes on the IR's text form, such as BURNISH_DUMP_IR writes, verifying after each.
#include <array>
#include <cstdio>

#include "ir/text.h"
#include "passes/optimize.h"
#include "support/debug.h"
#include "support/error.h"
#include "support/file.h"

namespace burnish {
namespace {

constexpr const char* kUsage =
    "use burnish-opt [--passes=a,b] [--precision=fp16|bf16|tf32|fp32] [--composites=a,b] FILE.ir,"
    " or --list";

std::string list_passes() {
  // In the order of `Need`.
  constexpr std::array kNeeds{"attention kernels",
                              "a pooling kernel",
                              "tensor cores",
                              "products that sum their results",
                              "attention kernels for FP8",
                              "--sparsity, and sparse tensor cores",
                              "device memory",
                              "a device that works in host memory",
                              "--fp16 or --bf16",
                              "a quantized model",
                              "a device that computes in f32"};
  static_assert(kNeeds.size() == static_cast<size_t>(Need::wide_arithmetic) + 1);
  return join(all_passes(), "", [&](const Pass& pass) {
    const std::string needs =
        join(pass.needs, " and ", [&](Need need) { return kNeeds.at(static_cast<size_t>(need)); });
    return text("{:21}{}.{}{}\n", pass.name, pass.summary,
                needs.empty() ? "" : text(" Needs {}.", needs),
                pass.required ? " Cannot be skipped." : "");
  });
}

std::string run(std::span<const std::string> arguments) {
  std::string names;
  std::string precision = "fp16";
  std::vector<std::string> composites;
  std::vector<std::string> files;
  for (const std::string& argument : arguments) {
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument == "--list") return list_passes();
    if (argument.starts_with("--passes=")) {
      names = value;
    } else if (argument.starts_with("--precision=")) {
      precision = value;
    } else if (argument.starts_with("--composites=")) {
      composites = debug::split_list(value);
    } else if (argument.starts_with("-")) {
      throw Error(text("there is no flag '{}'", argument), kUsage);
    } else {
      files.push_back(argument);
    }
  }
  if (files.size() != 1) throw Error("one file is needed", kUsage);
  PassOptions options = options_for_precision(precision);
  options.device.composites.assign(composites.begin(), composites.end());
  Module module = parse(map_file(files[0], "IR").view());
  verify(module);
  for (const std::string& name : debug::split_list(names)) {
    const Pass& pass = find_pass(name);
    if (!options.narrow && std::ranges::count(pass.needs, Need::narrowing) > 0)
      throw Error(text("pass '{}' does not apply to {}", name, precision), "choose fp16 or bf16");
    pass.run(module, options);
    verify_after(name, module);
  }
  return print(module);
}

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) try {
  std::fputs(burnish::run(std::vector<std::string>(argv + 1, argv + argc)).c_str(), stdout);
} catch (const burnish::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
