// Commands that are written in Python.
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json.h"
#include "support/error.h"

namespace burnish::cli {
namespace {

constexpr const char* kRemedy =
    "install burnish with pip, or set BURNISH_PYTHON to an interpreter that has it";

// Unlike -m, this lets no file in the current folder stand in for a package, and explains a
// package that is missing.
constexpr const char* kStart = R"(
import importlib.util, runpy, sys
if sys.path[0] == "":
    del sys.path[0]
module, remedy = sys.argv[1:3]
del sys.argv[1:3]
if importlib.util.find_spec("burnish") is None:
    sys.exit(f"this command needs the burnish package, which {sys.executable} lacks\n"
             f"  remedy: {remedy}")
runpy.run_module(module, run_name="__main__", alter_sys=True)
)";

/// $BURNISH_PYTHON, or else that of the environment that the tool is installed in, or else python3
/// on the PATH.
std::string find_interpreter() {
  const char* const chosen = std::getenv("BURNISH_PYTHON");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  const std::string tool = tool_path();
  const std::string beside = tool.substr(0, tool.rfind('/') + 1) + "python3";
  return access(beside.c_str(), X_OK) == 0 ? beside : "python3";
}

/// Replaces this process with `python -m MODULE ARGUMENTS`.
[[noreturn]] void run_python(const std::string& module, Arguments arguments) {
  std::vector<std::string> words{find_interpreter(), "-c", kStart, module, kRemedy};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  const std::string reason = std::generic_category().message(errno);
  throw Error(text("this command needs Python, and '{}' cannot be run: {}", words[0], reason),
              kRemedy);
}

template <class Value>
Json show(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}
Json show(const auto& value) { return Json(value); }

Json show(Device device) {
  switch (device.kind) {
    case Device::Kind::gpu: return device.index;
    case Device::Kind::cpu: return "cpu";
    case Device::Kind::reference: return "reference";
    case Device::Kind::automatic: break;
  }
  return nullptr;
}

/// The arguments of burnish.build, for the profile that is to be run.
Json build_arguments(const Options& options) {
  const BuildOptions& build = options.build;
  const size_t profile = options.timing.profile;
  const std::string& cache = options.calibration_cache;
  Json arguments{
      {"calibration_cache", cache.empty() ? Json() : Json(cache)},
      {"shapes", profile == 0 ? build.shapes : build.more_profiles[profile - 1]},
      {"device", show(build.device)},
  };
  for_each_build_option([&](auto member, const OptionInfo& info) {
    if (!info.flag.empty()) arguments[std::string(info.name)] = show(build.*member);
  });
  return arguments;
}

std::string parsed_flags(std::span<const std::string> flags) {
  Options options = parse_options_without_model(flags);
  if (!options.load_engine.empty()) {
    throw Error("this command builds parts of a model, so it cannot start from --loadEngine",
                "give the ONNX model, and the flags that burnish inspect shows for the engine");
  }
  if (!options.refit_file.empty())
    throw Error("this command checks the model that it is given", "leave out --refitFrom");
  const BuildOptions& build = options.build;
  const auto quantizes = [&](const auto& types) {
    return build.int8 && std::ranges::count(types, DataType::i8) > 0;
  };
  if (!build.input_formats.empty() || !build.output_formats.empty() ||
      quantizes(build.input_types) || quantizes(build.output_types)) {
    throw Error("this command compares tensors as the model has them: in chw, and not as int8",
                "leave out --inputIOFormats and --outputIOFormats");
  }
  if (options.samples.size() > 1)
    throw Error("this command takes one set of inputs", "run it once for each --refPair");
  if (!options.save_engine.empty() || !options.debug_tensors.empty() ||
      options.accuracy.threshold || options.report != ReportOptions()) {
    options.warnings.emplace_back(
        "this command saves no engine and times nothing, so it ignores the flags for "
        "those, for reports, and --accuracyThreshold");
  }
  const SampleFiles sample = first_sample(options);
  return dump_json({
      {"model", options.onnx},
      {"build", build_arguments(options)},
      {"plugins", options.plugins},
      {"run_shapes", options.run_shapes},
      {"input_files", sample.inputs},
      {"output_files", sample.outputs},
      {"atol", show(options.accuracy.atol)},
      {"rtol", show(options.accuracy.rtol)},
      {"verbose", options.verbose},
      {"warnings", options.warnings},
  });
}

/// As `run_python`, but the tool's flags before any `--` are parsed here, and passed as one
/// argument: --parsed=JSON. So Python needs no second parser.
[[noreturn]] void run_python_with_flags(const std::string& module, Arguments arguments) {
  std::vector<std::string> flags;
  std::vector<std::string> others;
  bool has_ended = false;
  for (const std::string& word : arguments) {
    has_ended = has_ended || word == "--";
    (!has_ended && word != "--help" && is_accepted_flag(word) ? flags : others).push_back(word);
  }
  others.insert(others.begin(), "--parsed=" + parsed_flags(flags));
  run_python(module, others);
}

}  // namespace

int as_tensorrt(Arguments arguments) {
  std::vector<std::string> words{tool_path()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  run_python("burnish._as_tensorrt", words);
}

int generate_text(Arguments arguments) { run_python("burnish._generate", arguments); }
int reduce(Arguments arguments) { run_python_with_flags("burnish._tools.reduce", arguments); }
int serve(Arguments arguments) { run_python("burnish.serve", arguments); }
int verify(Arguments arguments) { run_python_with_flags("burnish._tools.verify", arguments); }

}  // namespace burnish::cli
