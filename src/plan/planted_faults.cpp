#include "plan/planted_faults.h"

namespace burnish {
namespace {

class UncompiledKernel : public Kernel {
 public:
  void load() override { throw Error("it was made to fail to compile"); }
  void launch(const Launch& /*launch*/) const override {}
};

class SpoiledKernel : public Kernel {
 public:
  SpoiledKernel(std::unique_ptr<Kernel> kernel, std::vector<Operand> operands)
      : kernel_(std::move(kernel)), operands_(std::move(operands)) {}

  void load() override { kernel_->load(); }
  Size scratch_bytes() const override { return kernel_->scratch_bytes(); }
  bool packs(int operand) const override { return kernel_->packs(operand); }
  void pack(std::span<void* const> operands, Stream& stream) override {
    kernel_->pack(operands, stream);
  }

  void launch(const Launch& launch) const override {
    // A small, finite number in every float type, so that only a real comparison can tell.
    constexpr uint8_t kPlausible = 0x3C;
    kernel_->launch(launch);
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (!operands_[i].written) continue;
      const auto count = static_cast<size_t>(operands_[i].elements.evaluate(launch.symbols));
      launch.stream.fill(launch.operands[i], kPlausible, count * size_of(operands_[i].type));
    }
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  std::vector<Operand> operands_;
};

}  // namespace

std::unique_ptr<Kernel> make_uncompiled_kernel() { return std::make_unique<UncompiledKernel>(); }

std::unique_ptr<Kernel> spoil_results(std::unique_ptr<Kernel> kernel, const Region& region) {
  return std::make_unique<SpoiledKernel>(std::move(kernel), region.operands);
}

}  // namespace burnish
