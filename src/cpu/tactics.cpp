#include "cpu/tactics.h"

#include "cpu/ordered.h"
#include "cpu/tile/kernel.h"

namespace burnish::cpu {
namespace {

class GenericTactic : public Tactic {
 public:
  explicit GenericTactic(InstructionSet set) : set_(set) {}

  std::string_view name() const override { return "generic"; }
  Offer offer(const Region& /*region*/) override { return {{Config{}}}; }

  std::unique_ptr<Kernel> make(const Region& region, const Config& /*config*/) override {
    if (!region.anchor) return make_tile_kernel(region, set_);
    if (is_any<MatMul, Conv>(region.anchor->op)) {
      return make_tile_kernel(expand_anchor(region), set_);
    }
    return make_ordered_kernel(region, set_);
  }

 private:
  InstructionSet set_;
};

}  // namespace

std::vector<std::unique_ptr<Tactic>> make_tactics(const TacticOptions& /*options*/,
                                                  InstructionSet set) {
  std::vector<std::unique_ptr<Tactic>> tactics;
  tactics.push_back(std::make_unique<GenericTactic>(set));
  return tactics;
}

}  // namespace burnish::cpu
