#include "cuda/backend.h"

#include "cuda/composites/composites.h"
#include "cuda/stream.h"
#include "cuda/tactics/hopper.h"
#include "cuda/tactics/tactics.h"
#include "support/format.h"

namespace burnish::cuda {
namespace {

// Whether a copy would give the kernels nothing more: rows that cannot be aligned need not be.
bool has_good_rows(const View& view, int64_t axis) {
  if (view.dim(axis) == 1) return true;
  const bool alignable = view.dim(axis).divisible_by(static_cast<int64_t>(16 / size_of(view.type)));
  return alignable ? has_aligned_rows(view, axis) : view.stride(axis) == 1;
}

class CudaBackend : public Backend {
 public:
  CudaBackend(Gpu gpu, const TacticOptions& options) : target_(std::move(gpu), options) {
    capabilities_.shared_host_memory = target_.info().shared_host_memory;
    for (const auto make :
         {make_few_rows_tactic, make_packed_wgmma_tactic, make_packed_rows_tactic,
          make_wgmma_tactic, make_mma_tactic, make_sparse_wgmma_tactic, make_split_attention_tactic,
          make_wgmma_attention_tactic, make_mma_attention_tactic, make_radix_select_tactic,
          make_mma_recurrence_tactic}) {
      tactics_.push_back(make(target_));
    }
    // The libraries would bring the real GPU's kernels.
    if (!target_.info().is_acting()) {
      tactics_.push_back(make_cublas_tactic(target_));
      tactics_.push_back(make_cudnn_tactic(target_));
    }
    const auto others = map_items(tactics_, [](const auto& tactic) { return tactic.get(); });
    tactics_.push_back(make_unpacking_tactic(target_, others));
    tactics_.push_back(make_generic_tactic(target_));
    chain_tactics_.push_back(make_chained_products_tactic(target_));
    chain_tactics_.push_back(make_mma_chain_tactic(target_));
    chain_tactics_.push_back(make_chained_attention_tactic(target_));
    chain_tactics_.push_back(make_stem_tactic(target_));
    for (const auto make : {make_few_rows_chain_tactic, make_packed_rows_chain_tactic})
      chain_tactics_.push_back(make(target_));
  }

  std::string description() const override { return target_.info().describe(); }
  std::string target() const override {
    return text("{}, {} SMs, {}", description(), target_.info().multiprocessors,
                target_.compiler.version());
  }
  const Capabilities& capabilities() const override { return capabilities_; }

  std::shared_ptr<void> allocate(size_t bytes) override { return target_.gpu.allocate(bytes); }
  std::shared_ptr<void> allocate_pinned(size_t bytes) override {
    return target_.gpu.allocate_pinned(bytes);
  }
  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<GpuStream>(target_.gpu);
  }
  std::unique_ptr<Event> make_event() override { return cuda::make_event(target_.gpu); }

  bool accepts(const Op& op, size_t position, const View& view, bool constant) const override {
    return accepts_view(target_.info().sm, target_.options, op, position, view, constant);
  }

  std::span<const std::unique_ptr<Tactic>> tactics() override { return tactics_; }
  std::span<const std::unique_ptr<ChainTactic>> chain_tactics() override { return chain_tactics_; }
  size_t cache_bytes() const override {
    return 2 * static_cast<size_t>(target_.info().cache_bytes);
  }

  void compile(const Progress& progress) override { target_.compiler.compile(progress); }
  std::shared_ptr<void> compile_ahead() override { return target_.compiler.compile_ahead(); }
  bool needs_compiling() const override { return target_.compiler.has_pending(); }
  std::string save_binaries() const override { return target_.compiler.save(); }
  void restore_binaries(std::string_view saved) override { target_.compiler.restore(saved); }

  std::string toolchain() const override {
    return text("{}, driver for CUDA {}", target_.toolchain.installation().versions(),
                format_version(target_.info().driver_version));
  }

 private:
  Target target_;
  Capabilities capabilities_ = capabilities_of(target_.info().sm);
  std::vector<std::unique_ptr<Tactic>> tactics_;
  std::vector<std::unique_ptr<ChainTactic>> chain_tactics_;
};

}  // namespace

Capabilities capabilities_of(int sm) {
  const Family family = family_of(sm);
  // With no tensor cores, attention is faster as two products.
  Capabilities can{true, true, family.tensor_cores, {DataType::f16, DataType::i8}};
  if (family.mma) can.narrow_types.push_back(DataType::bf16);
  can.tf32 = family.mma;
  // The libraries cannot gather them.
  can.product_statistics = family.mma && !family.favours_libraries();
  can.sparse_products = can.fp8_scores = family.wgmma;
  if (family.fp8) can.narrow_types.push_back(DataType::f8e4m3);
  can.composites = {Compact::kName, Suppress::kName, Fourier::kName, RoiAlign::kName};
  // Without its tensor-core kernel, a loop of cuBLAS's products is faster for large batches.
  if (family.mma) can.composites.push_back(Recurrence::kName);
  return can;
}

bool accepts_view(int sm, const TacticOptions& options, const Op& op, size_t position,
                  const View& view, bool constant) {
  // No fast kernel but Hopper's takes FP8 heads.
  if (is_any<Attention>(op) && view.type == DataType::f8e4m3 && !suits_tma(view, view.rank() - 2))
    return false;
  if (is_any<Attention>(op)) return position >= 3 || has_good_rows(view, -1);
  if ((is_any<RoiAlign>(op) && position == 0) || (is_any<Recurrence>(op) && position == 1))
    return has_good_rows(view, -1);
  if (is_any<Scan>(op)) return position == 0 || view.strides();
  if (is_any<Compact>(op)) return has_aligned_rows(view, 0);
  if (is_any<PackedMatMul>(op)) return has_aligned_rows(view, -1) || position > 0;
  if (!is_any<MatMul, Conv>(op)) return true;
  if (!view.strides()) return false;
  if (const auto* conv = std::get_if<Conv>(&op)) {
    // A depthwise filter is best read with its channels last, as a pass has put it.
    if (position == 1) return view.is_row_major() || (view.dim(-1) == 1 && view.stride(0) == 1);
    // Where our own kernels have no tensor cores, cuDNN may be faster, and needs a dense image.
    const bool ours = view.dim(-1) == conv->groups || has_mma(family_of(sm), view.type, options);
    return has_good_rows(view, -1) && (ours || view.is_row_major());
  }
  // Our kernels want the depth contiguous. For f32 activations cuBLASLt will do, and saves a
  // copy.
  const bool transposed_will_do = view.type == DataType::f32 && !constant;
  return has_good_rows(view, position == 0 ? -1 : -2) ||
         (transposed_will_do && view.stride(position == 0 ? -2 : -1) == 1);
}

std::shared_ptr<Backend> make_backend(int index, const TacticOptions& options) {
  return std::make_shared<CudaBackend>(Gpu(index), options);
}

std::shared_ptr<Backend> make_offline_backend(const DeviceInfo& info,
                                              const TacticOptions& options) {
  return std::make_shared<CudaBackend>(Gpu(info), options);
}

}  // namespace burnish::cuda
