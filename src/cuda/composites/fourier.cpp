// Fourier: the host side of kernels/fourier.cuh.
#include <algorithm>
#include <bit>

#include "cuda/composites/kernels.h"
#include "cuda/composites/writer.h"

namespace burnish::cuda {
namespace {

constexpr int kFourierThreads = 256;
constexpr int64_t kFourierTile = 2048;
/// Where a row takes several launches, a tile holds a few transforms, to read whole sectors.
constexpr int64_t kLargestSharedRadix = kFourierTile / 4;
constexpr int64_t kLargestPrime = 61;
constexpr int64_t kComplexBytes = 16;

/// As in kernels/fourier.cuh.
struct FourierPass {
  int64_t rows = 0;
  int64_t length = 0;
  void* from = nullptr;
  void* to = nullptr;
  void* roots = nullptr;
  int64_t radix = 1;
  int64_t done = 1;
  std::array<uint8_t, 16> factors{};
};

/// Fours, and then primes. Nothing if one is too large.
std::optional<Dims> small_factors_of(int64_t n) {
  Dims factors;
  for (; n > 0 && n % 4 == 0; n /= 4) factors.push_back(4);
  for (int64_t prime = 2; n > 1 && prime <= kLargestPrime; ++prime) {
    for (; n % prime == 0; n /= prime) factors.push_back(prime);
  }
  return n == 1 ? std::optional(factors) : std::nullopt;
}

/// The factors for each launch.
std::vector<Dims> grouped(Dims factors) {
  if (count_of(factors) <= kFourierTile) return {factors};
  std::ranges::sort(factors, std::greater());
  std::vector<Dims> groups;
  for (const int64_t factor : factors) {
    const auto has_room = [&](const Dims& group) {
      return count_of(group) * factor <= kLargestSharedRadix;
    };
    const auto found = std::ranges::find_if(groups, has_room);
    (found != groups.end() ? *found : groups.emplace_back()).push_back(factor);
  }
  return groups;
}

class Transformer {
 public:
  Transformer(CompositeWriter& writer, Size rows, Size length)
      : rows_(std::move(rows)),
        length_(std::move(length)),
        make_roots_(writer.entry("make_roots", kFourierThreads, "FourierPass")),
        transform_(writer.entry("transform_tile", kFourierThreads, "FourierPass")) {
    Size longest = length_;
    Size elements = length_.range().max > kFourierTile ? rows_ * length_ : 0;
    if (!small_factors_of(length_.constant().value_or(0))) {
      spread_ = writer.entry("spread_chirped", kFourierThreads, "FourierPass");
      filter_ = writer.entry("filter_chirped", kFourierThreads, "FourierPass");
      gather_ = writer.entry("gather_chirped", kFourierThreads, "FourierPass");
      longest = length_.is_constant() ? convolved_length(length_.constant_term()) : length_ * 3;
      elements = (rows_ + 1) * longest;
    }
    roots_ = writer.scratch(longest * kComplexBytes);
    for (ScratchPart& buffer : buffers_) buffer = writer.scratch(elements * kComplexBytes);
  }

  void operator()(const GeneratedKernel& kernel, const Launch& launch) const {
    const int64_t rows = rows_.evaluate(launch.symbols);
    const int64_t n = length_.evaluate(launch.symbols);
    if (n > INT32_MAX / 3) {
      throw Error(text("a Fourier transform of length {} is too long for the GPU", n),
                  "use --device=cpu");
    }
    const bool convolves = !small_factors_of(n);
    FourierPass pass{
        .rows = rows, .length = convolves ? convolved_length(n) : n, .roots = roots_.in(launch)};
    make_roots_.start_threads(kernel, launch, pass.length, pass);
    if (!convolves) return transform(kernel, launch, pass, /*writes_result=*/true);

    pass.rows = rows + 1;
    pass.to = buffers_[0].in(launch);
    spread_.start_threads(kernel, launch, pass.rows * pass.length, pass);
    transform(kernel, launch, pass, false);
    pass.rows = rows;
    filter_.start_threads(kernel, launch, rows * pass.length, pass);
    transform(kernel, launch, pass, false);
    pass.from = pass.to;
    gather_.start_threads(kernel, launch, rows * n, pass);
  }

 private:
  /// A power of two, or three quarters of one: from 2 n - 1, and under 3 n.
  static int64_t convolved_length(int64_t n) {
    const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n)));
    return power / 4 * 3 >= 2 * n ? power / 4 * 3 : power;
  }

  /// Reads what `pass.to` points at, and leaves it pointing at the transform.
  void transform(const GeneratedKernel& kernel, const Launch& launch, FourierPass& pass,
                 bool writes_result) const {
    pass.done = 1;
    for (const Dims& factors : grouped(small_factors_of(pass.length).value_or(Dims{}))) {
      pass.radix = count_of(factors);
      pass.factors = {};
      for (size_t i = 0; i < factors.size(); ++i)
        pass.factors.at(i) = static_cast<uint8_t>(factors[i]);
      pass.from = pass.to;
      pass.to = buffers_.at(pass.from == buffers_[0].in(launch) ? 1 : 0).in(launch);
      if (writes_result && pass.done * pass.radix == pass.length) pass.to = nullptr;
      const int64_t transforms = pass.rows * (pass.length / pass.radix);
      transform_.start(kernel, launch, ceil_div(transforms, kFourierTile / pass.radix), pass);
      pass.done *= pass.radix;
    }
  }

  Size rows_;
  Size length_;
  Entry make_roots_;
  Entry transform_;
  Entry spread_;
  Entry filter_;
  Entry gather_;
  ScratchPart roots_;
  std::array<ScratchPart, 2> buffers_;
};

}  // namespace

std::unique_ptr<Kernel> kernel_for(const Fourier& op, Target& target, const Region& region) {
  const View& x = anchor_of(region).inputs[0];
  CompositeWriter writer(target, region);
  writer.constant("kThreads", kFourierThreads);
  writer.constant("kTile", kFourierTile);
  writer.flag("kInverse", op.inverse);
  writer.size("length", x.dim(1));
  writer.size("parts", x.dim(2));
  writer.add_element("signal", x);
  writer.add_result();
  return writer.finish("fourier.cuh", Transformer(writer, x.dim(0), x.dim(1)));
}

}  // namespace burnish::cuda
