#include "plan/trial.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "plan/arena.h"
#include "support/debug.h"
#include "support/error.h"
#include "support/fork.h"

namespace burnish {
namespace {

constexpr uint8_t kPoison = 0xFF;          // NaN in every float type
constexpr int64_t kNoiseElements = 65521;  // prime, so that no row repeats another
constexpr int64_t kComparedRun = 16384;
constexpr int64_t kComparedRuns = 4;
constexpr size_t kMostRounds = 24;
constexpr size_t kLeastRounds = 4;

// Integers are 0 or 1, which suits masks and indices alike. Unsigned bytes have zero points far
// from those, and would all saturate: a norm of equal values is then nothing but rounding errors.
const Tensor& noise(DataType type) {
  static std::map<DataType, Tensor> made;
  const TableLock lock;
  const auto [entry, fresh] = made.try_emplace(type, type, Dims{kNoiseElements});
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): trials must repeat
  for (int64_t i = 0; fresh && i < kNoiseElements; ++i) {
    const double unit = static_cast<double>(random()) / std::minstd_rand::max();
    const double whole = std::round(type == DataType::u8 ? unit * UINT8_MAX : unit);
    entry->second.set(i, make_scalar(type, is_float(type) ? unit - 0.5 : whole));
  }
  return entry->second;
}

// With larger weights a recurrence is chaotic, and no two kernels would agree.
Tensor noise_for(const Region& region, int operand) {
  const Tensor& usual = noise(region.operands[operand].type);
  if (region.anchored_by<Recurrence>() == nullptr || anchor_of(region).inputs[1].operand != operand)
    return usual;
  const double scale = 2 / std::sqrt(static_cast<double>(region.outer.back().opt()));
  Tensor scaled(usual.type(), usual.dims());
  for (int64_t i = 0; i < usual.count(); ++i)
    scaled.set(i, make_scalar(usual.type(), usual.number(i) * scale));
  return scaled;
}

size_t opt_bytes(const Operand& operand) { return operand.elements.opt() * size_of(operand.type); }

bool is_poison(const Tensor& tensor, int64_t index) {
  const size_t size = size_of(tensor.type());
  return std::ranges::all_of(tensor.bytes().view().substr(index * size, size),
                             [](char byte) { return static_cast<uint8_t>(byte) == kPoison; });
}

// The tolerance leaves room for TF32 and 16-bit rounding. What it catches is a wrong index, a
// missing term or an unwritten tile. A few outliers pass, since a step function may follow.
void compare(const Tensor& got, const Tensor& want) {
  constexpr double kTolerance = 0.03;
  constexpr double kOutliers = 0.002;
  std::vector<std::pair<double, double>> pairs;
  double squares = 0;
  for (int64_t i = 0; i < want.count(); ++i) {
    if (is_poison(want, i) || !std::isfinite(want.number(i))) continue;
    pairs.emplace_back(got.number(i), want.number(i));
    squares += pairs.back().second * pairs.back().second;
  }
  const auto count = static_cast<double>(pairs.size());
  const double typical = std::sqrt(squares / count);
  const auto wrong = std::ranges::count_if(pairs, [&](const auto& pair) {
    return !(std::abs(pair.first - pair.second) <= kTolerance * (std::abs(pair.second) + typical));
  });
  if (static_cast<double>(wrong) > kOutliers * count) {
    throw Error(text("{} of {} checked results are wrong", wrong, pairs.size()));
  }
}

}  // namespace

Trial::Trial(Backend& backend, Stream& stream, const Region& region)
    : backend_(backend),
      stream_(stream),
      region_(region),
      symbols_(region.opt_symbols()),
      status_(backend) {
  // In a real run each weight is met once, and comes from memory rather than from the cache.
  size_t weight_bytes = 1;
  for (const Operand& operand : region.operands) {
    if (operand.constant) weight_bytes += opt_bytes(operand);
  }
  const bool rotates = weight_bytes * kMostRounds * 4 > backend.cache_bytes();
  const size_t rounds = backend.cache_bytes() == 0
                            ? 1
                            : std::clamp(rotates ? backend.cache_bytes() / weight_bytes : 0,
                                         kLeastRounds, kMostRounds);
  rounds_.resize(rounds);
  const std::vector<Range> reached = offsets_reached(region);
  for (size_t i = 0; i < region.operands.size(); ++i) {
    const Operand& operand = region.operands[i];
    const Tensor seed = noise_for(region, static_cast<int>(i));
    void* data = nullptr;
    for (size_t round = 0; round < rounds; ++round) {
      const bool own_copy =
          operand.constant && rotates && round * weight_bytes < backend.cache_bytes();
      if (round == 0 || own_copy) data = made_up(operand, reached[i], seed);
      rounds_[round].push_back(data);
    }
  }
  // Spans must agree with their mask. Zeros do, and most blocks of a real mask are zeros too.
  if (region.anchored_by<Attention>() != nullptr && is_integer(region.anchor->inputs.back().type)) {
    for (const View& view : std::span(region.anchor->inputs).subspan(3)) {
      for (const std::vector<void*>& operands : rounds_)
        stream_.fill(operands[view.operand], 0, opt_bytes(region.operands[view.operand]));
    }
  }
}

Region Trial::baseline_of(const Region& region, const Backend& backend) {
  if (backend.checking_budget() == kUnbounded || !region.anchor ||
      !is_sum_of_products(region.anchor->op)) {
    return region;
  }
  const Region whole = expand_anchor(region);
  Region sample{.operands = whole.operands, .reduced = whole.reduced};
  Dims counts = opt_dims(whole.outer);
  const int64_t depth = std::max<int64_t>(element_count(whole.reduced).opt(), 1);
  while (count_of(counts) > std::max<int64_t>(backend.checking_budget() / depth, 1)) {
    int64_t& largest = *std::ranges::max_element(counts);
    largest = (largest + 1) / 2;
  }
  sample.outer = to_shape(counts);
  Index index = sample.index_variables();
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    // Counting from the end takes in the last tile, which is the likeliest to be wrong.
    const int64_t last = whole.outer[axis].opt() - 1;
    index[axis] = Size(last) - index[axis] * (last / std::max<int64_t>(counts[axis] - 1, 1));
  }
  RegionBuilder(sample).inline_program(whole, index);
  return sample;
}

void* Trial::made_up(const Operand& operand, const Range& offsets, const Tensor& seed) {
  const size_t size = size_of(operand.type);
  const size_t before = align_up(-offsets.min * size, kArenaAlignment);
  const size_t bytes = before + ((offsets.max + 1) * size);
  auto* const start = static_cast<char*>(memory_.emplace_back(backend_.allocate(bytes)).get());
  if (operand.written) return start + before;
  stream_.copy(start, seed.data(), std::min(bytes, seed.byte_count()));
  for (size_t filled = seed.byte_count(); filled < bytes; filled *= 2) {
    stream_.copy(start + filled, start, std::min(filled, bytes - filled));
  }
  return start + before;
}

void Trial::launch(const Kernel& kernel, size_t round) {
  kernel.launch({stream_, rounds_[round], symbols_, scratch_.get(), status_.get()});
}

// On a GPU, large results are sampled: a few runs of elements, the first and the last among them.
std::vector<Tensor> Trial::results_of(Kernel& kernel) {
  const std::vector<void*>& operands = rounds_[0];
  scratch_ = backend_.allocate(kernel.scratch_bytes().opt());
  kernel.pack(operands, stream_);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (region_.operands[i].written)
      stream_.fill(operands[i], kPoison, opt_bytes(region_.operands[i]));
  }
  launch(kernel, 0);
  std::vector<Tensor> results;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = region_.operands[i];
    if (!operand.written) continue;
    const int64_t count = operand.elements.opt();
    const bool whole = backend_.uses_host_memory() || count <= kComparedRun * kComparedRuns;
    const int64_t runs = whole ? 1 : kComparedRuns;
    const int64_t length = whole ? count : kComparedRun;
    Tensor& result = results.emplace_back(operand.type, Dims{runs * length});
    const size_t size = size_of(operand.type);
    for (int64_t run = 0; run < runs; ++run) {
      const int64_t first = whole ? 0 : (count - length) * run / (runs - 1);
      stream_.copy(static_cast<char*>(result.mutable_data()) + (run * length * size),
                   static_cast<const char*>(operands[i]) + (first * size), length * size);
    }
  }
  stream_.synchronize();
  return results;
}

void Trial::learn(Kernel& kernel) { expected_ = results_of(kernel); }

void Trial::check(Kernel& kernel) {
  const std::vector<Tensor> results = results_of(kernel);
  for (size_t i = 0; i < results.size(); ++i) compare(results[i], expected_[i]);
}

double Trial::milliseconds(const Kernel& kernel) {
  if (debug::untimed()) return 1;
  const double total = stream_.measure([&] {
    for (size_t round = 0; round < rounds_.size(); ++round) launch(kernel, round);
  });
  return total / static_cast<double>(rounds_.size());
}

}  // namespace burnish
