#pragma once

#include "backend/backend.h"
#include "ir/chain.h"

namespace burnish {

/// One way to compute chains of some kind. Its kernels take the operands of `Chain::outline`, and
/// report an overflow by an operand's number there. A private operand may have no memory.
class ChainTactic : public TacticFor<Chain> {
 public:
  /// Whether this is its kind of work at all, without which nothing else is asked about it. This is
  /// asked of every chain at every load, so it must be quick, and must not depend on opt sizes.
  virtual bool takes(const Chain& chain) const = 0;
};

/// A PlainTactic with a third function.
template <class Context, auto kTakes, auto kOffer, auto kMake>
class PlainChainTactic : public PlainTactic<Context, kOffer, kMake, ChainTactic> {
 public:
  using PlainTactic<Context, kOffer, kMake, ChainTactic>::PlainTactic;
  bool takes(const Chain& chain) const override { return kTakes(this->context(), chain); }
};

/// Runs each link by its own kernel, and so needs memory for private operands too.
std::unique_ptr<Kernel> make_separate_steps(const Chain& chain,
                                            std::vector<std::shared_ptr<Kernel>> kernels);

}  // namespace burnish
