// `burnish selftest`: shows whether a GPU's kernels are right, in a report that can be sent on.

#include <cmath>
#include <mutex>
#include <numeric>
#include <set>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/selftest_models.h"
#include "cli/values.h"
#include "engine/front_end.h"

namespace burnish::cli {
namespace {

std::vector<float> run_specimen(Context& context, const Specimen& specimen) {
  for (const auto& [name, shape, values] : specimen.inputs())
    context.set_input(name, {DataType::f32, shape, values.data()}, Location::host);
  context.run();
  const Dims shape = context.output("y").shape;
  std::vector<float> result(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  context.read_output("y", result.data());
  return result;
}

double relative_distance(std::span<const float> got, std::span<const float> want) {
  if (got.size() != want.size()) return INFINITY;
  double distance = 0;
  double norm = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    distance += std::pow(got[i] - want[i], 2);
    norm += std::pow(want[i], 2);
  }
  return std::sqrt(distance / norm);
}

/// Prints a line, and says whether it passed.
bool run_self_test(const SelfTest& test, std::string_view precision, Device device) {
  const double tolerance = precision == "fp32" ? 1e-4 : precision == "bf16" ? 2e-2 : 3e-3;
  Specimen specimen;
  const OnnxModel model = specimen.model(test.write(specimen));
  Context on_cpu = model
                       .build({.tf32 = false,
                               .shapes = specimen.shapes(),
                               .optimization_level = 1,
                               .device = {Device::Kind::cpu}})
                       .create_context();
  const std::vector<float> want = run_specimen(on_cpu, specimen);

  // The tuner checks every candidate, and a build goes on without those that fail.
  std::vector<std::string> faults;
  std::string notes;
  std::mutex lock;
  const auto sink = [&](Severity severity, std::string_view message) {
    const std::scoped_lock locked(lock);
    if (message.find(" is passed over for ") != std::string_view::npos)
      faults.emplace_back(message);
    if (severity == Severity::warning) notes += text("    {}\n", message);
  };
  std::string figures;
  try {
    const Engine engine = model.build({.fp16 = precision == "fp16",
                                       .bf16 = precision == "bf16",
                                       .tf32 = precision != "fp32",
                                       .shapes = specimen.shapes(),
                                       .optimization_level = 4,
                                       .device = device,
                                       .log = {sink, Severity::verbose}});
    Context context = engine.create_context();
    double error = 0;
    // The first run launches directly, the second makes a CUDA graph, and the third replays it.
    for (int run = 0; run < 3 && error <= tolerance; ++run)
      error = relative_distance(run_specimen(context, specimen), want);
    if (!(error <= tolerance)) faults.push_back(text("the error is above {:g}", tolerance));
    std::set<std::string> tactics;
    for (const LayerInfo& layer : engine.layers())
      tactics.insert(layer.tactic.substr(0, layer.tactic.find('[')));
    const std::vector<double> times = context.profile();
    figures = text("{:9.1e}{:9.3f}  {}", error, std::reduce(times.begin(), times.end()),
                   join(tactics, ", "));
  } catch (const Error& error) {
    faults.emplace_back(error.what());
  }
  print(text("{:<13}{:<6}{:<7}{}\n{}", test.name, precision, faults.empty() ? "ok" : "FAILED",
             figures, notes));
  for (const std::string& fault : faults) print(text("    {}\n", fault));
  return faults.empty();
}

}  // namespace

int selftest(Arguments arguments) {
  constexpr std::string_view kDevice = "--device=";
  Device device{Device::Kind::gpu};
  std::vector<SelfTest> chosen;
  for (const std::string& argument : arguments) {
    const auto named = std::ranges::find(self_tests(), argument, &SelfTest::name);
    if (argument.starts_with(kDevice)) {
      device = parse_device(std::string_view(argument).substr(kDevice.size()));
    } else if (named != self_tests().end()) {
      chosen.push_back(*named);
    } else {
      throw Error(text("selftest does not take '{}'", argument),
                  "give --device=N, or some of " +
                      join(self_tests(), ", ", [](const SelfTest& test) { return test.name; }));
    }
  }
  const auto backend = open_device(device, {});
  print(text("burnish {}\n{}\n{}\n\n{:<26}{:>9}{:>9}  {}\n", version(), backend->target(),
             backend->toolchain(), "model", "error", "ms", "tactics"));
  int failed = 0;
  int total = 0;
  for (const SelfTest& test : chosen.empty() ? self_tests() : chosen) {
    for (const std::string_view precision : test.precisions) {
      failed += run_self_test(test, precision, device) ? 0 : 1;
      ++total;
    }
  }
  print(text("\n{} of {} passed.\n", total - failed, total));
  return failed == 0 ? 0 : 1;
}

}  // namespace burnish::cli
