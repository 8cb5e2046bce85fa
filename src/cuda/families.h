// All that the host code knows of each kind of GPU. To add one, add its row.
#pragma once

#include <array>
#include <utility>

namespace burnish::cuda {

struct Family {
  /// 90 for compute capability 9.0.
  int sm;
  const char* example;
  /// The oldest NVRTC that compiles for it.
  std::pair<int, int> first_cuda;
  /// The most that a block may ask for. A GPU that is there is asked instead.
  int shared_kib;
  /// What one multiprocessor's tensor cores, or else its lanes, do in a clock.
  int f16_operations;
  /// ldmatrix, and mma.sync for fp16 and int8. Volta's tensor cores have neither in a form that we
  /// use, and are left to the libraries.
  bool tensor_cores = false;
  /// cp.async, and mma.sync for TF32 and bf16 too.
  bool mma = false;
  bool fp8 = false;
  /// Programmatic dependent launch.
  bool overlap = false;
  /// With TMA and clusters. Only the architecture-specific target, such as sm_90a, has it.
  bool wgmma = false;

  /// Whether its tensor cores are much faster with instructions that only the libraries use.
  constexpr bool favours_libraries() const { return sm >= 100 && sm < 120; }
};

/// In order of `sm`.
inline constexpr auto kFamilies = std::to_array<Family>({
    // sm, example, first_cuda, shared_kib, f16_operations, tensor_cores, mma, fp8, overlap, wgmma
    {60, "P100", {12, 0}, 48, 256},
    {61, "MX330", {12, 0}, 48, 256},
    {70, "V100", {12, 0}, 96, 1024},
    {75, "T4", {12, 0}, 64, 1024, true},
    {80, "A100", {12, 0}, 163, 2048, true, true},
    {86, "A10", {12, 0}, 99, 1024, true, true},
    {87, "Orin", {12, 0}, 163, 2048, true, true},
    {89, "L4", {12, 0}, 99, 1024, true, true, true},
    {90, "H100", {12, 0}, 227, 4096, true, true, true, true, true},
    {100, "B200", {12, 8}, 227, 8192, true, true, true, true},
    {103, "B300", {12, 9}, 227, 8192, true, true, true, true},
    {110, "Thor", {13, 0}, 227, 8192, true, true, true, true},
    {120, "RTX 5090", {12, 8}, 99, 1024, true, true, true, true},
    {121, "GB10", {12, 9}, 99, 1024, true, true, true, true},
});

/// Orin, Thor and GB10 have no memory but the host's. A GPU that is there is asked instead.
constexpr bool is_always_integrated(int sm) { return sm == 87 || sm == 110 || sm == 121; }

/// The oldest that NVRTC of this major version compiles for.
constexpr int oldest_sm_of_cuda(int major) { return major < 13 ? kFamilies[0].sm : 75; }

/// A GPU with no row is taken for the one before it, less what is specific to that architecture.
constexpr Family family_of(int sm) {
  Family found = kFamilies[0];
  for (const Family& family : kFamilies) {
    if (family.sm <= sm) found = family;
  }
  found.wgmma = found.wgmma && found.sm == sm;
  return found;
}

}  // namespace burnish::cuda
