// `burnish doctor`: what this machine offers, what burnish would use, and what to do about the
// rest.

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json.h"
#include "cli/other_tools.h"
#include "cli/values.h"
#include "cuda/jetson.h"
#include "cuda/survey.h"

namespace burnish::cli {
namespace {

/// Gathers each finding in both forms: for people, and as JSON.
class Diagnosis {
 public:
  /// `asked` is the GPU that must work, if there is one.
  explicit Diagnosis(std::optional<int> asked)
      : asked_(asked), survey_(cuda::survey(asked.value_or(0))) {
    json_["version"] = version();
    json_["tool"] = tool_path();
    line("{}", tool_identity());
    const std::optional<std::string> jetson = cuda::jetson_release();
    json_["jetson_linux"] = jetson ? Json(*jetson) : Json();
    if (jetson) line("Jetson Linux {}", *jetson);
    describe_gpus();
    describe_toolchain();
    describe_other_tools();
    json_["remedies"] = remedies_;
    json_["ok"] = is_ok_;
    line("\n{}", remedies_.empty() ? "Nothing needs mending." : "Remedies:");
    for (const std::string& remedy : remedies_) line("  - {}", remedy);
  }

  bool is_ok() const { return is_ok_; }
  const std::string& prose() const { return prose_; }
  std::string json() const { return indented(json_); }

 private:
  template <class... Args>
  void line(fmt::format_string<const Args&...> pattern, const Args&... args) {
    prose_ += text(pattern, args...) + "\n";
  }

  void advise(std::string_view problem, std::string_view remedy, bool was_asked_for) {
    remedies_.push_back(text("{}: {}", problem, remedy));
    is_ok_ = is_ok_ && !was_asked_for;
  }

  void describe_gpus() {
    const std::string cuda = cuda::format_version(survey_.driver_version);
    json_["driver"] = survey_.driver_version != 0 ? Json({{"cuda", cuda}}) : Json();
    line("\nDriver: {}", survey_.driver_version != 0 ? "for CUDA " + cuda : "none");
    if (const auto& fault = survey_.driver_fault) {
      advise(fault->cause(), fault->remedy(), asked_.has_value());
    } else if (asked_ && *asked_ >= std::ssize(survey_.gpus)) {
      advise(text("there is no GPU {}", *asked_), "choose another --device", true);
    }
    Json& gpus = json_["gpus"] = Json::array();
    for (int index = 0; index < std::ssize(survey_.gpus); ++index) {
      const auto& [info, fault] = survey_.gpus[index];
      if (fault) {
        gpus.push_back({{"index", index}, {"fault", fault->cause()}});
        line("GPU {}: not usable: {}", index, fault->cause());
        advise(fault->cause(), fault->remedy(), asked_ == index);
        continue;
      }
      // Those that its hardware has matrix instructions for.
      std::vector<std::string> precisions{"fp32"};
      if (info.sm >= 70) precisions.emplace_back("fp16");
      if (info.sm >= 61) precisions.emplace_back("int8");
      if (info.family().mma) precisions.insert(precisions.end(), {"tf32", "bf16"});
      if (info.family().fp8) precisions.emplace_back("fp8");
      gpus.push_back(
          {{"index", index}, {"name", info.name}, {"sm", info.sm}, {"precisions", precisions}});
      if (info.is_acting()) gpus.back()["real_sm"] = info.real_sm;
      line("GPU {}: {}, with hardware for {}", index, info.describe(), join(precisions, ", "));
    }
    const size_t index = asked_.value_or(0);
    const bool uses_gpu =
        index < survey_.gpus.size() && !survey_.gpus[index].fault && !survey_.toolchain_fault;
    json_["device"] = uses_gpu ? Json(index) : Json("cpu");
    if (uses_gpu || !asked_)
      line("Engines run on {}.", uses_gpu ? text("GPU {}", index) : "the CPU");
  }

  void describe_toolchain() {
    const std::string pin = cuda::pinned_folder();
    json_["pin"] = pin.empty() ? Json() : Json(pin);
    line("\nCUDA installations{}:{}", pin.empty() ? "" : " under BURNISH_CUDA_HOME",
         survey_.installations.empty() ? " none" : "");
    Json& installations = json_["installations"] = Json::array();
    for (const auto& [installation, objection] : survey_.installations) {
      installations.push_back({{"cuda", text("{}.{}", installation.major, installation.minor)},
                               {"nvrtc", installation.nvrtc},
                               {"chosen", objection.empty()},
                               {"objection", objection}});
      line("  {}: {}", installation.describe(),
           objection.empty() ? "chosen" : "passed over: " + objection);
    }
    Json& libraries = json_["libraries"] = Json::object();
    for (const cuda::LibraryReport& library : survey_.libraries) {
      if (library.fault.empty()) {
        libraries[library.name] = {{"version", library.version}, {"path", library.path}};
        line("{} {}: {}", library.name, library.version, library.path);
      } else {
        libraries[library.name] = {{"fault", library.fault}};
        line("{}: not used: {}", library.name, library.fault);
        advise(
            library.fault,
            text("{} is optional; install it with the chosen CUDA for more tactics", library.name),
            false);
      }
    }
    if (const auto& fault = survey_.toolchain_fault;
        fault && (!pin.empty() || !survey_.gpus.empty())) {
      advise(fault->subject().empty() ? fault->cause() : fault->subject() + ": " + fault->cause(),
             fault->remedy(), asked_ || !pin.empty());
    }
  }

  void describe_other_tools() {
    const std::vector<OtherTool> others = find_other_tools();
    line("\nOther tools on the PATH:{}", others.empty() ? " none" : "");
    Json& tools = json_["other_tools"] = Json::array();
    for (const OtherTool& tool : others) {
      tools.push_back({{"path", tool.path},
                       {"burnish", tool.version.empty() ? Json() : Json(tool.version)},
                       {"first", tool.comes_first}});
      const std::string kind = tool.version.empty() ? "not burnish" : "burnish " + tool.version;
      line("  {}: {}", tool.path, kind);
      if (tool.comes_first && tool.version != version()) {
        advise(text("the PATH leads to {}, which is {}, and this is {}", tool.path, kind,
                    tool_identity()),
               "if scripts should get this tool, remove that one or reorder the PATH", false);
      }
    }
  }

  std::optional<int> asked_;
  cuda::Survey survey_;
  Json json_;
  std::string prose_;
  std::vector<std::string> remedies_;
  bool is_ok_ = true;
};

}  // namespace

int doctor(Arguments arguments) {
  constexpr std::string_view kDevice = "--device=";
  bool as_json = false;
  std::optional<int> asked;
  for (const std::string& argument : arguments) {
    if (const std::optional<bool> json = read_switch(argument, "--json")) {
      as_json = *json;
    } else if (argument.starts_with(kDevice)) {
      const Device device = parse_device(std::string_view(argument).substr(kDevice.size()));
      if (device.kind == Device::Kind::gpu) asked = device.index;
    } else {
      throw Error(text("doctor does not take '{}'", argument),
                  "write burnish doctor [--json] [--device=N]");
    }
  }
  const Diagnosis diagnosis(asked);
  print(as_json ? diagnosis.json() : diagnosis.prose());
  return diagnosis.is_ok() ? 0 : 1;
}

}  // namespace burnish::cli
