#include "cuda/codegen/schedules.h"

#include <algorithm>
#include <bit>

#include "backend/demand.h"

namespace burnish::cuda {
namespace {

constexpr int64_t kMostTiledNodes = 4500;
constexpr int64_t kMostStridedNodes = 64;
constexpr int64_t kLeastSharingThreads = 16384;
constexpr int64_t kBlockThreads = 256;
/// Each has shared memory of its own, and may be a launch.
constexpr int64_t kMostSplitReductions = 7;
/// In blocks for each multiprocessor.
constexpr int64_t kUsualSplit = 4;
/// In trips of one thread along its row: where a split may win, and where it surely does.
constexpr int64_t kShortestSplitWalk = 8;
constexpr int64_t kLongWalk = 48;
constexpr int64_t kLongestShortRun = 20;

int64_t power_of_two_from(int64_t least) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(least, 1))));
}

class Scheduler {
 public:
  Scheduler(const Region& nest, const DeviceInfo& device)
      : nest_(nest),
        outer_(std::ssize(nest.outer)),
        multiprocessors_(device.multiprocessors),
        resident_threads_(multiprocessors_ * 1024),
        extents_(loop_extents(nest)),
        read_along_(contiguous_loop()) {
    for (const Operand& operand : nest.operands) {
      if (size_of(operand.type) <= 2) widest_vector_ = 8;
    }
  }

  Candidates<Schedule> schedules() {
    if (nest_.reduced.empty()) {
      pointwise();
      return {std::move(schedules_)};
    }
    reads_rows() ? row_reduction(row_loop()) : column_reduction(column_loop());
    add_splits();
    return {std::move(schedules_)};
  }

  std::optional<Schedule> split(int64_t blocks_per_multiprocessor) const {
    const int64_t reductions = count(Node::Kind::reduce);
    if (nest_.reduced.empty() || reductions > kMostSplitReductions) return std::nullopt;
    Schedule schedule = tiled(reads_rows() ? row_loop() : column_loop(), widest_vector_);
    if (!reads_rows()) schedule.fastest_loop = column_loop();
    schedule.rows_adjacent = !reads_rows();
    if (reads_short_runs()) {
      schedule.factors[read_along_] = extents_[read_along_].constant_term();
      schedule.rows_adjacent = true;
    }
    // Each block reads the partial results of all that share its rows, so it takes few rows.
    const int64_t filling_a_line = std::max<int64_t>(32 / count_of(schedule.factors), 8);
    const int64_t most_rows = std::clamp<int64_t>(rows(schedule).range().max, 1, filling_a_line);
    if (most_rows < 4) schedule.rows_adjacent = false;
    schedule.rows_per_block = schedule.rows_adjacent ? power_of_two_from(most_rows) : 1;
    schedule.threads_per_row = kBlockThreads / schedule.rows_per_block;
    schedule.split_blocks = blocks_per_multiprocessor * multiprocessors_;
    return schedule;
  }

  Size starves(const Schedule& schedule) const {
    const int64_t threads = schedule.threads_per_row;
    return less(rows(schedule), resident_threads_ / 4 / threads) *
           less(kLongWalk * std::max<int64_t>(threads, 32), steps(schedule));
  }

 private:
  int64_t count(Node::Kind kind) const {
    return std::ranges::count(nest_.nodes, kind, &Node::kind);
  }

  bool reads_rows() const {
    return outer_ == 0 || read_along_ >= outer_ ||
           (read_along_ < 0 && element_count(nest_.reduced).opt() > 64);
  }
  int64_t row_loop() const { return std::max(read_along_, outer_); }
  int64_t column_loop() const { return read_along_ < 0 ? outer_ - 1 : read_along_; }

  // As for a group's few channels in channels-last data: the next row goes on where a run ends.
  bool reads_short_runs() const {
    if (outer_ == 0 || read_along_ <= outer_) return false;
    const int64_t run = extents_[read_along_].constant().value_or(0);
    return run > 0 && run <= kLongestShortRun && run * std::ssize(nest_.nodes) <= kMostTiledNodes;
  }

  // The loop along which the most data is read contiguously, or -1.
  int64_t contiguous_loop() const {
    std::vector<int64_t> votes(extents_.size());
    for (const Node& node : nest_.nodes) {
      if (node.kind != Node::Kind::load) continue;
      for (int loop = 0; loop < std::ssize(extents_); ++loop) {
        if (node.expression.opt_stride(loop) == 1)
          votes[loop] += nest_.operands[node.operand].elements.opt() + 1;
      }
    }
    const auto best = std::ranges::max_element(votes.rbegin(), votes.rend());
    return best == votes.rend() || *best == 0 ? -1 : votes.rend() - best - 1;
  }

  int64_t factor(int64_t loop, int64_t most) const {
    if (loop < 0) return 1;
    while (most > 1 && (!extents_[loop].divisible_by(most) || extents_[loop] == 0 ||
                        most * std::ssize(nest_.nodes) > kMostTiledNodes))
      most /= 2;
    return most;
  }

  int64_t divisor(int64_t loop, int64_t most) const {
    while (most > 1 && (!extents_[loop].divisible_by(most) || extents_[loop] == 0)) --most;
    return most;
  }

  Schedule tiled(int64_t loop, int64_t width) const {
    Schedule schedule{.fastest_loop = std::max<int64_t>(outer_ - 1, 0),
                      .factors = Dims(extents_.size(), 1)};
    if (loop >= 0) schedule.factors[loop] = factor(loop, width);
    return schedule;
  }

  Size rows(const Schedule& schedule) const {
    return floor_div(element_count(nest_.outer),
                     count_of(std::span(schedule.factors).first(outer_)));
  }

  /// The tiles in a row.
  Size steps(const Schedule& schedule) const {
    return floor_div(element_count(nest_.reduced),
                     count_of(std::span(schedule.factors).subspan(outer_)));
  }

  void add(const Schedule& schedule) {
    const bool too_large = count_of(schedule.factors) * std::ssize(nest_.nodes) > kMostTiledNodes &&
                           !schedules_.empty();
    if (!too_large && std::ranges::find(schedules_, schedule) == schedules_.end())
      schedules_.push_back(schedule);
  }

  void pointwise() {
    const int64_t last = outer_ - 1;
    Schedule plain = tiled(last, widest_vector_);
    if (rows(plain).opt() >= kLeastSharingThreads) add_shared_gathers();
    if (last >= 0 && plain.factors[last] * 4 <= widest_vector_ &&
        rows(plain).range().max >= 2 * resident_threads_ &&
        std::ssize(nest_.nodes) <= kMostStridedNodes) {
      Schedule strided = plain;
      strided.strided = true;
      strided.threads_per_row = kBlockThreads;
      add(strided);
      // Timed at small sizes, the two would seem equal.
      if (rows(plain).opt() < 2 * resident_threads_ && schedules_.size() == 1 &&
          (read_along_ < 0 || read_along_ == last))
        return;
    }
    add(plain);
    if (read_along_ < 0 || read_along_ == last || rows(plain).opt() < 1024) return;
    // A transposition: a thread takes a block, to read it by rows and write it by columns.
    for (const int64_t height : {widest_vector_ / 2, int64_t{1}}) {
      Schedule block = plain;
      block.factors[read_along_] = factor(read_along_, height);
      add(block);
      block.fastest_loop = read_along_;
      add(block);
    }
    // Scattered stores should fill whole sectors of 32 bytes.
    Schedule sectors = tiled(last, 2 * widest_vector_);
    sectors.factors[read_along_] = factor(read_along_, 4);
    sectors.fastest_loop = read_along_;
    if (widest_vector_ == 4) add(sectors);
  }

  // Where every channel of an image is read at the same positions, those and their weights cost
  // more than the data. A thread then takes several channels, and finds them once.
  void add_shared_gathers() {
    const int64_t last = outer_ - 1;
    if (count(Node::Kind::subscript) == 0) return;
    const auto used = loops_used(nest_);
    std::pair<int64_t, int64_t> best;
    for (int64_t loop = 0; loop < last; ++loop) {
      int64_t shared = 0;
      for (size_t id = 0; id < used.size(); ++id) {
        const bool repeats = used[id][last] && !used[id][loop];
        if (repeats && nest_.nodes[id].kind == Node::Kind::subscript) ++shared;
      }
      if (divisor(loop, 8) > 1) best = std::max(best, {shared, loop});
    }
    if (best.first == 0) return;
    for (const auto& [width, depth] : {std::pair<int64_t, int64_t>(1, 8), {4, 4}}) {
      Schedule schedule = tiled(last, width);
      schedule.factors[best.second] = divisor(best.second, depth);
      if (count_of(schedule.factors) * std::ssize(nest_.nodes) <= kMostTiledNodes) add(schedule);
    }
  }

  // A split costs a launch for each pass, so the unsplit schedules must have a long way to walk.
  void add_splits() {
    const Schedule widest = *std::ranges::max_element(schedules_, {}, &Schedule::threads_per_row);
    const int64_t threads = widest.threads_per_row;
    const auto usual = split(kUsualSplit);
    if (!usual || rows(widest).opt() * threads > 2 * resident_threads_ ||
        steps(widest).opt() < kShortestSplitWalk * std::max<int64_t>(threads, 32))
      return;
    const bool is_large = rows(*usual).opt() * steps(*usual).opt() > 16 * resident_threads_;
    const std::vector<Schedule> splits{*usual, split(is_large ? 2 * kUsualSplit : 1).value()};
    if (starves(widest).opt() == 0) {
      for (const Schedule& schedule : splits) add(schedule);
    } else {
      schedules_ = joined(splits, {widest});
    }
  }

  void row_reduction(int64_t read_along) {
    Schedule schedule = tiled(read_along, widest_vector_);
    const int64_t vectors =
        std::max<int64_t>(element_count(nest_.reduced).opt() / schedule.factors[read_along], 1);
    const auto threads_for = [](int64_t wanted) {
      const int64_t power = power_of_two_from(wanted);
      return std::min<int64_t>(wanted <= 32 || wanted > 256 ? power : ceil_div(wanted, 32) * 32,
                               1024);
    };
    // Sharing a row between more threads cuts latency; between fewer, the cost of combining.
    const bool fills_gpu = rows(schedule).opt() * vectors > 2 * resident_threads_;
    const int64_t shared_widely = threads_for(vectors);
    const int64_t shared_little =
        threads_for(ceil_div(vectors, nest_.stores[0].per_element ? 4 : 16));
    for (const int64_t threads :
         {fills_gpu ? shared_little : shared_widely, shared_little, shared_widely}) {
      schedule.threads_per_row = threads;
      add(schedule);
    }
  }

  void column_reduction(int64_t loop) {
    Schedule plain = tiled(loop, widest_vector_);
    plain.fastest_loop = loop;
    const auto window = static_dims(nest_.reduced);
    const int64_t length = element_count(nest_.reduced).opt();
    const auto add_shared = [&](int64_t width, int64_t threads) {
      Schedule shared = tiled(loop, width);
      add({threads, true, loop, shared.factors});
    };
    const bool starved = rows(plain).opt() * 8 < resident_threads_ && length >= 32;
    if (starved) add_shared(2, length >= 256 ? 32 : 16);
    const int64_t taps = window ? count_of(*window) : 0;
    const bool one_pass = count(Node::Kind::reduce) == 1;
    if (window && taps > 0 && taps <= (one_pass ? 64 : 16)) {
      // Unrolled, neighbouring windows share their loads.
      Schedule unrolled = plain;
      std::ranges::copy(*window, unrolled.factors.begin() + outer_);
      for (const auto& [width, neighbours] :
           {std::pair<int64_t, int64_t>(4, 4), {widest_vector_, 1}, {4, 2}, {2, 8}, {4, 8}}) {
        unrolled.factors[loop] = factor(loop, width);
        if (loop > 0) unrolled.factors[loop - 1] = divisor(loop - 1, neighbours);
        add_unrolled(unrolled);
      }
    }
    if (schedules_.empty() || taps > 16 || !window) add(plain);
    if (length >= 32) add_shared(widest_vector_, 8);
  }

  // Only the few nodes inside the reduction are repeated for each tap, so `add` would overcount.
  void add_unrolled(const Schedule& schedule) {
    const int64_t inner = std::ranges::count_if(nest_.nodes, &Node::per_element);
    const int64_t points = count_of(std::span(schedule.factors).first(outer_));
    const bool fits = (count_of(schedule.factors) * inner) + (points * std::ssize(nest_.nodes)) <=
                      kMostTiledNodes;
    if (fits && std::ranges::find(schedules_, schedule) == schedules_.end())
      schedules_.push_back(schedule);
  }

  const Region& nest_;
  int64_t outer_;
  int64_t multiprocessors_;
  int64_t resident_threads_;
  Shape extents_;
  int64_t read_along_;
  int64_t widest_vector_ = 4;
  std::vector<Schedule> schedules_;
};

}  // namespace

Candidates<Schedule> schedules_for(const Region& nest, const DeviceInfo& device) {
  return Scheduler(nest, device).schedules();
}

std::optional<Schedule> split_schedule_for(const Region& nest, const DeviceInfo& device) {
  return Scheduler(nest, device).split(kUsualSplit);
}

Size starves_gpu(const Region& nest, const Schedule& schedule, const DeviceInfo& device) {
  return Scheduler(nest, device).starves(schedule);
}

}  // namespace burnish::cuda
