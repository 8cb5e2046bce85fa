#include "cuda/kernel.h"

#include <algorithm>

#include "cuda/stream.h"
#include "support/error.h"

namespace burnish::cuda {

size_t Target::shortlist(size_t at_default_level) const {
  constexpr std::array<size_t, 6> kQuarters = {0, 1, 2, 4, 8, 20};
  return std::max<size_t>(at_default_level * kQuarters.at(options.optimization_level) / 4, 1);
}

GeneratedKernel::GeneratedKernel(Target& target, const Region& region, KernelPlan plan)
    : gpu_(target.gpu),
      plan_(std::move(plan)),
      binary_(target.compiler.request(std::move(plan_.source.text))) {
  for (const Size& symbol : region.symbols()) symbols_.push_back(symbol.as_atom()->id);
}

void GeneratedKernel::load() {
  functions_.clear();
  for (const char* entry : plan_.entries)
    functions_.push_back(binary_->function(entry, plan_.shared_bytes));
}

void GeneratedKernel::start(const Launch& launch, const Geometry& geometry,
                            std::initializer_list<KernelParameter> more, size_t entry) const {
  if (geometry.blocks == 0) return;
  if (geometry.blocks + geometry.cluster > INT32_MAX)
    throw Error("a tensor is too large for one kernel", "use smaller shapes");
  auto& stream = static_cast<GpuStream&>(launch.stream);
  // So few leave the GPU as good as empty.
  constexpr int64_t kFewBlocks = 4;
  const auto [side_by_side, leads_wave, yields_early] =
      launch.place(geometry.blocks <= kFewBlocks, geometry.yields_early);
  thread_local std::vector<int64_t> arguments;
  arguments = {reinterpret_cast<intptr_t>(launch.fault), launch.fault_base,
               reinterpret_cast<intptr_t>(launch.scratch),
               (stream.next_runs_backwards() ? 1 : 0) | (leads_wave ? 1 << 16 : 0) |
                   (yields_early ? 1 << 24 : 0) | (geometry.blocks << 32)};
  for (const void* operand : launch.operands)
    arguments.push_back(reinterpret_cast<intptr_t>(operand));
  for (const int symbol : symbols_) arguments.push_back(launch.symbols[symbol]);
  for (const LaunchValue& value : plan_.source.values) value.append_to(arguments, launch.symbols);

  const int spare = side_by_side ? geometry.cluster : 0;
  KernelCall call{.function = functions_[entry],
                  .blocks = static_cast<unsigned>(geometry.blocks + spare),
                  .threads = static_cast<unsigned>(geometry.threads),
                  .cluster = static_cast<unsigned>(geometry.cluster),
                  .shared_bytes = static_cast<unsigned>(plan_.shared_bytes),
                  .overlaps = gpu_.info().overlaps_launches(),
                  .parameters = {KernelParameter(arguments.data(), arguments.size())}};
  std::ranges::copy(more, call.parameters.begin() + 1);
  stream.launch(call);
}

std::unique_ptr<Kernel> make_plain_kernel(Target& target, const Region& region, KernelSource source,
                                          const Size& blocks, int threads, int shared_bytes) {
  const auto run = [=](const GeneratedKernel& kernel, const Launch& launch) {
    kernel.start(launch, {blocks.evaluate(launch.symbols), threads});
  };
  return std::make_unique<GeneratedKernel>(target, region,
                                           KernelPlan{std::move(source), run, shared_bytes});
}

bool has_aligned_rows(const View& view, int64_t axis) {
  Index index = variables(AtomKind::axis, view.shape);
  index[axis < 0 ? axis + view.rank() : axis] = 0;
  return view.stride(axis) == 1 &&
         view.at(index).divisible_by(static_cast<int64_t>(16 / size_of(view.type)));
}

bool suits_tensor_cores(DataType type, const TacticOptions& options) {
  return type == DataType::f16 || type == DataType::bf16 || type == DataType::i8 ||
         type == DataType::f8e4m3 || (type == DataType::f32 && options.tf32);
}

bool has_mma(const Family& family, DataType type, const TacticOptions& options) {
  if (!suits_tensor_cores(type, options)) return false;
  if (type == DataType::f8e4m3) return family.fp8;
  return type == DataType::f16 || type == DataType::i8 ? family.tensor_cores : family.mma;
}

}  // namespace burnish::cuda
