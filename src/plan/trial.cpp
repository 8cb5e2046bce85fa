#include "plan/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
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
constexpr size_t kLongestChain = 24;
constexpr size_t kShortestChain = 4;
constexpr size_t kRoundsInTurn = 8;
/// Long enough that the time to launch it does not count, even on a host that is busy compiling.
constexpr double kChainMilliseconds = 0.25;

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

/// Two of `dense` in each four elements, at each pair of places.
Tensor sparse_noise(const Tensor& dense) {
  constexpr std::array<std::array<size_t, 2>, 6> kPlaces{
      {{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}, {2, 3}}};
  const size_t size = size_of(dense.type());
  Tensor sparse(dense.type(), Dims{4 * dense.count()});
  auto* const bytes = static_cast<char*>(sparse.mutable_data());
  std::memset(bytes, 0, sparse.byte_count());
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): trials must repeat
  for (int64_t group = 0; group < dense.count(); ++group) {
    for (const size_t place : kPlaces.at(random() % kPlaces.size())) {
      const size_t at = (4 * group) + place;
      std::memcpy(bytes + (at * size), dense.bytes().data() + (at % dense.count() * size), size);
    }
  }
  return sparse;
}

// With larger weights a recurrence is chaotic, and no two kernels would agree.
Tensor noise_for(const Region& region, int operand) {
  const Tensor& usual = noise(region.operands[operand].type);
  if (region.operands[operand].sparse) return sparse_noise(usual);
  if (region.anchored_by<Recurrence>() == nullptr || anchor_of(region).inputs[1].operand != operand)
    return usual;
  const double scale = 2 / std::sqrt(static_cast<double>(region.outer.back().opt()));
  Tensor scaled(usual.type(), usual.dims());
  for (int64_t i = 0; i < usual.count(); ++i)
    scaled.set(i, make_scalar(usual.type(), usual.number(i) * scale));
  return scaled;
}

/// Spans that stand alone and differ from query to query. Skipping keys favours other tiles.
bool is_causal(std::span<const View> mask) {
  if (mask.size() != 1) return false;
  const View& spans = mask[0];
  Index first = variables(AtomKind::index, spans.shape);
  first.back() = 0;
  return spans.stride(-1) == 1 && spans.stride(-2) == 3 && spans.at(first).divisible_by(3);
}

/// The last query sees every key, and each one at least the first.
Tensor causal_spans(int64_t queries, int64_t keys) {
  Tensor spans(DataType::i32, Dims{queries, 3});
  for (int64_t i = 0; i < spans.count(); ++i) {
    const int64_t hidden = std::max<int64_t>(std::min(queries - 1 - (i / 3), keys - 1), 0);
    spans.set(i, {.i = i % 3 == 0 ? 0 : hidden});
  }
  return spans;
}

size_t opt_bytes(const Operand& operand) { return operand.elements.opt() * size_of(operand.type); }

bool is_poison(const Tensor& tensor, int64_t index) {
  const size_t size = size_of(tensor.type());
  return std::ranges::all_of(tensor.bytes().view().substr(index * size, size),
                             [](char byte) { return static_cast<uint8_t>(byte) == kPoison; });
}

// The tolerance leaves room for TF32 and 16-bit rounding. What it catches is a wrong index, a
// missing term or an unwritten tile. A few outliers pass, since a step function may follow.
constexpr double kTolerance = 0.03;
constexpr double kOutliers = 0.002;

/// How many sets of weights it takes for each to come from memory, as in a real run, rather than
/// from the cache. Weights that are too small to matter get one.
size_t weight_copies(const Region& region, const Backend& backend) {
  size_t bytes = 1;
  for (const Operand& operand : region.operands) {
    if (operand.constant) bytes += opt_bytes(operand);
  }
  if (bytes * kLongestChain * 4 <= backend.cache_bytes()) return 1;
  return std::clamp<size_t>((backend.cache_bytes() + bytes - 1) / bytes, 1, kLongestChain);
}

void fill_with(const Tensor& seed, char* start, size_t bytes, Stream& stream) {
  stream.copy(start, seed.data(), std::min(bytes, seed.byte_count()));
  for (size_t filled = seed.byte_count(); filled < bytes; filled *= 2)
    stream.copy(start + filled, start, std::min(filled, bytes - filled));
}

}  // namespace

Trial::Trial(TrialEquipment& equipment, const Region& region, std::optional<size_t> seat)
    : equipment_(equipment),
      backend_(equipment.backend),
      stream_(*equipment.stream),
      region_(region),
      seat_(seat.value_or(0)),
      symbols_(region.opt_symbols()),
      rounds_(std::min(weight_copies(region, backend_), seat ? kRoundsInTurn : kLongestChain)) {
  make_up_operands();
  if (region.anchored_by<Attention>() != nullptr && is_integer(region.anchor->inputs.back().type))
    make_up_mask();
}

Region Trial::baseline_of(const Region& region, const Backend& backend) {
  if (!region.anchor || !is_sum_of_products(region.anchor->op)) return region;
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

// A sanitizer sees an overrun only at the end of an allocation.
bool Trial::shares_memory() const { return !backend_.uses_host_memory() && !debug::untimed(); }

std::vector<char*> Trial::allocate(std::span<const size_t> sizes) {
  if (!shares_memory()) {
    return map_items(sizes, [&](size_t bytes) {
      return static_cast<char*>(own_memory_.emplace_back(backend_.allocate(bytes)).get());
    });
  }
  size_t total = 0;
  const std::vector<size_t> offsets = map_items(sizes, [&](size_t bytes) {
    return std::exchange(total, align_up(total + bytes, kArenaAlignment));
  });
  auto* const start =
      static_cast<char*>(equipment_.operands[seat_].reserve(total, backend_, stream_));
  return map_items(offsets, [&](size_t offset) { return start + offset; });
}

void Trial::make_up_operands() {
  const std::vector<Range> reached = offsets_reached(region_);
  const auto copies_of = [&](size_t i) {
    return region_.operands[i].constant ? rounds_.size() : 1;
  };
  std::vector<size_t> margins;
  std::vector<size_t> sizes;
  for (size_t i = 0; i < reached.size(); ++i) {
    const size_t size = size_of(region_.operands[i].type);
    margins.push_back(align_up(-reached[i].min * size, kArenaAlignment));
    sizes.insert(sizes.end(), copies_of(i), margins[i] + ((reached[i].max + 1) * size));
  }
  const std::vector<char*> blocks = allocate(sizes);
  for (size_t i = 0, first = 0; i < reached.size(); first += copies_of(i++)) {
    if (!region_.operands[i].written)
      fill_with(noise_for(region_, static_cast<int>(i)), blocks[first], sizes[first], stream_);
    for (size_t copy = 1; copy < copies_of(i); ++copy)
      stream_.copy(blocks[first + copy], blocks[first], sizes[first]);
    for (size_t round = 0; round < rounds_.size(); ++round)
      rounds_[round].push_back(blocks[first + (round % copies_of(i))] + margins[i]);
  }
}

// Spans must agree with their mask. Zeros do, and most blocks of a real mask are zeros too.
void Trial::make_up_mask() {
  const std::span<const View> inputs = region_.anchor->inputs;
  const std::span<const View> mask = inputs.subspan(3);
  const auto bytes = [&](const View& view) { return opt_bytes(region_.operands[view.operand]); };
  if (!is_causal(mask)) {
    for (const View& view : mask) {
      for (const std::vector<void*>& operands : rounds_)
        stream_.fill(operands[view.operand], 0, bytes(view));
    }
    return;
  }
  const int64_t queries = std::max<int64_t>(inputs[0].dim(-2).opt(), 1);
  const Tensor spans = causal_spans(queries, inputs[1].dim(-2).opt());
  for (const std::vector<void*>& operands : rounds_)
    fill_with(spans, static_cast<char*>(operands[mask[0].operand]), bytes(mask[0]), stream_);
  // The copies read `spans`.
  stream_.synchronize();
}

void Trial::launch(const Kernel& kernel, size_t round) {
  kernel.launch({stream_, rounds_[round % rounds_.size()], symbols_, equipment_.scratch.get(),
                 equipment_.status.get(), 0, &equipment_.waves});
}

// On a GPU, large results are sampled: a few runs of elements, the first and the last among them.
std::vector<Tensor> Trial::results_of(Kernel& kernel) {
  const std::vector<void*>& operands = rounds_[0];
  if (!shares_memory()) equipment_.scratch = {};
  equipment_.scratch.reserve(kernel.scratch_bytes().evaluate(symbols_), backend_, stream_);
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

void Trial::learn(Kernel& kernel) {
  for (const Tensor& result : results_of(kernel)) {
    Expected& expected = expected_.emplace_back(Expected{.accepted = result});
    expected.numbers.assign(result.count(), NAN);
    double squares = 0;
    for (int64_t i = 0; i < result.count(); ++i) {
      const double number = result.number(i);
      if (!std::isfinite(number) || is_poison(result, i)) continue;
      expected.numbers[i] = number;
      squares += number * number;
      ++expected.checked;
    }
    expected.typical = std::sqrt(squares / static_cast<double>(expected.checked));
  }
}

void Trial::Expected::compare(const Tensor& result) {
  if (result.bytes().view() == accepted.bytes().view()) return;
  int64_t wrong = 0;
  for (int64_t i = 0; i < result.count(); ++i) {
    const double want = numbers[i];
    if (std::isnan(want)) continue;
    if (!(std::abs(result.number(i) - want) <= kTolerance * (std::abs(want) + typical))) ++wrong;
  }
  if (static_cast<double>(wrong) > kOutliers * static_cast<double>(checked))
    throw Error(text("{} of {} checked results are wrong", wrong, checked));
  accepted = result;
}

void Trial::check(Kernel& kernel) {
  const std::vector<Tensor> results = results_of(kernel);
  for (size_t i = 0; i < results.size(); ++i) expected_[i].compare(results[i]);
}

double Trial::time_chain(const Kernel& kernel, size_t launches) {
  const double total = stream_.measure([&] {
    for (size_t round = 0; round < launches; ++round) launch(kernel, round);
  });
  return total / static_cast<double>(launches);
}

double Trial::milliseconds(const Kernel& kernel) {
  if (debug::untimed()) return 1;
  if (backend_.cache_bytes() == 0) return time_chain(kernel, 1);
  if (chain_ == 0) {
    const double time = time_chain(kernel, kShortestChain);
    chain_ = static_cast<size_t>(
        std::clamp<double>(kChainMilliseconds / time, kShortestChain, kLongestChain));
    if (chain_ == kShortestChain) return time;
  }
  return time_chain(kernel, chain_);
}

double Trial::milliseconds_in_turn(std::span<const Turn> turns) {
  TrialEquipment& equipment = turns[0].trial->equipment_;
  for (const auto& [trial, kernel] : turns) {
    equipment.scratch.reserve(kernel->scratch_bytes().evaluate(trial->symbols_), equipment.backend,
                              *equipment.stream);
  }
  const double total = equipment.stream->measure([&] {
    for (size_t round = 0; round < kRoundsInTurn; ++round) {
      for (const auto& [trial, kernel] : turns) trial->launch(*kernel, round);
    }
  });
  return total / kRoundsInTurn;
}

}  // namespace burnish
