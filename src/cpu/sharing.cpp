#include "cpu/sharing.h"

#include <map>

#include "support/bytes.h"
#include "support/fork.h"

namespace burnish::cpu {
namespace {

class SharedKernel : public Kernel {
 public:
  explicit SharedKernel(std::shared_ptr<const Kernel> kernel) : kernel_(std::move(kernel)) {}

  Size scratch_bytes() const override { return kernel_->scratch_bytes(); }
  std::optional<int> overwritable_operand() const override {
    return kernel_->overwritable_operand();
  }
  void launch(const Launch& launch) const override { kernel_->launch(launch); }

 private:
  std::shared_ptr<const Kernel> kernel_;
};

}  // namespace

std::shared_ptr<void> share_packed(std::string_view contents, const std::string& layout,
                                   const Maker& make) {
  static std::map<std::string, std::weak_ptr<void>> made;
  static size_t live_at_last_sweep = 0;
  const std::string key = digest(contents) + layout;
  {
    const TableLock lock;
    // Sweeping on every call would be quadratic in the number of weights.
    if (made.size() > 2 * live_at_last_sweep) {
      std::erase_if(made, [](const auto& entry) { return entry.second.expired(); });
      live_at_last_sweep = made.size();
    }
    if (std::shared_ptr<void> earlier = made[key].lock()) return earlier;
  }
  std::shared_ptr<void> packed = make();
  const TableLock lock;
  made[key] = packed;
  return packed;
}

std::shared_ptr<void> share_by_region(const Region& region, InstructionSet set,
                                      std::string_view name, const Maker& make) {
  // A fault is blamed on the first subscript of its origin, and the text does not give those.
  std::string layout = text("{} {}", name, name_of(set));
  for (const Node& node : region.nodes) {
    if (node.kind != Node::Kind::subscript) continue;
    const auto first = std::ranges::find(region.nodes, node.origin, &Node::origin);
    layout += text(" {}", first - region.nodes.begin());
  }
  return share_packed(region.str(), layout, make);
}

std::unique_ptr<Kernel> shared_kernel(const Region& region, InstructionSet set,
                                      const KernelMaker& make) {
  return std::make_unique<SharedKernel>(
      std::static_pointer_cast<const Kernel>(share_by_region(region, set, "kernel", make)));
}

}  // namespace burnish::cpu
