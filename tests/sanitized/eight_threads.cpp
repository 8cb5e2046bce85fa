// For ThreadSanitizer: eight threads run each model that is named, on one engine and at changing
// sizes. They must get the bytes that a lone thread gets from another engine.
#include <array>
#include <cstdio>
#include <future>
#include <latch>

#include "burnish/burnish.h"
#include "ir/tensor.h"

namespace burnish {
namespace {

constexpr int kThreads = 8;
constexpr int kCases = 4;
constexpr int kRunsOfEachThread = 12;

std::string outputs_of_case(const Engine& engine, Context& context, int number) {
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : engine.inputs()) {
    Dims shape = info.shape;
    for (int64_t& size : shape) size = size < 0 ? number + 1 : size;
    Tensor& input = inputs.emplace_back(info.type, shape);
    for (int64_t i = 0; i < input.count(); ++i)
      input.set(i, make_scalar(info.type, static_cast<double>((i + number) % 2)));
    context.set_input(info.name, {info.type, shape, input.data()}, Location::host);
  }
  context.enqueue();
  std::string all;
  for (const TensorInfo& info : engine.outputs()) {
    Tensor output(info.type, context.output(info.name).shape);
    context.read_output(info.name, output.mutable_data());
    all += output.bytes().view();
  }
  return all;
}

int count_wrong_runs(const std::string& model) {
  const auto build = [&] {
    return Engine::build(model, {.optimization_level = 0, .device = {Device::Kind::cpu}});
  };
  const Engine lone = build();
  Context lone_context = lone.create_context();
  std::array<std::string, kCases> expected;
  for (int i = 0; i < kCases; ++i) expected[i] = outputs_of_case(lone, lone_context, i);

  // It has never run, so the threads race for whatever is made on first use.
  const Engine shared = build();
  std::latch start(kThreads);
  const auto serve = [&](int thread) {
    start.arrive_and_wait();
    Context context = shared.create_context();
    int wrong = 0;
    for (int run = 0; run < kRunsOfEachThread; ++run) {
      const int number = (thread + run) % kCases;
      if (outputs_of_case(shared, context, number) != expected[number]) ++wrong;
    }
    return wrong;
  };
  std::array<std::future<int>, kThreads> results;
  for (int i = 0; i < kThreads; ++i) results[i] = std::async(std::launch::async, serve, i);
  int wrong = 0;
  for (std::future<int>& result : results) wrong += result.get();
  std::printf("%s: %d of %d runs wrong\n", model.c_str(), wrong, kThreads * kRunsOfEachThread);
  return wrong;
}

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) {
  int wrong = 0;
  for (int i = 1; i < argc; ++i) wrong += burnish::count_wrong_runs(argv[i]);
  return argc > 1 && wrong == 0 ? 0 : 1;
}
