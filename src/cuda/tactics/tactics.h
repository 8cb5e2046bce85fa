// The CUDA tactics. Each lives in a file of its own.
#pragma once

#include "backend/chain_tactic.h"
#include "cuda/kernel.h"

namespace burnish::cuda {

/// Why a tactic declines a region that `sums_runs`.
constexpr const char* kSumsRuns = "it cannot sum its results for a norm";

std::unique_ptr<Tactic> make_wgmma_tactic(Target& target);
std::unique_ptr<Tactic> make_mma_tactic(Target& target);
std::unique_ptr<Tactic> make_sparse_wgmma_tactic(Target& target);
std::unique_ptr<Tactic> make_few_rows_tactic(Target& target);
std::unique_ptr<Tactic> make_packed_rows_tactic(Target& target);
std::unique_ptr<Tactic> make_packed_wgmma_tactic(Target& target);
/// It hands its products to one of `others`, which must outlive it.
std::unique_ptr<Tactic> make_unpacking_tactic(Target& target, std::vector<Tactic*> others);
std::unique_ptr<Tactic> make_split_attention_tactic(Target& target);
std::unique_ptr<Tactic> make_wgmma_attention_tactic(Target& target);
std::unique_ptr<Tactic> make_mma_attention_tactic(Target& target);
std::unique_ptr<Tactic> make_cublas_tactic(Target& target);
std::unique_ptr<Tactic> make_cudnn_tactic(Target& target);
std::unique_ptr<Tactic> make_generic_tactic(Target& target);

std::unique_ptr<ChainTactic> make_chained_products_tactic(Target& target);
std::unique_ptr<ChainTactic> make_mma_chain_tactic(Target& target);
std::unique_ptr<ChainTactic> make_chained_attention_tactic(Target& target);
std::unique_ptr<ChainTactic> make_stem_tactic(Target& target);

std::unique_ptr<ChainTactic> make_few_rows_chain_tactic(Target& target);
std::unique_ptr<ChainTactic> make_packed_rows_chain_tactic(Target& target);

/// What the generic tactic does for attention.
std::unique_ptr<Kernel> make_row_attention(Target& target, const Region& region);

}  // namespace burnish::cuda
