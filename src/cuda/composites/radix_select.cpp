// Top-k without sorting the rest of a row.
#include <algorithm>
#include <bit>

#include "cuda/composites/composites.h"
#include "cuda/composites/sort.h"

namespace burnish::cuda {
namespace {

// As in kernels/radix_select.cuh.
constexpr int64_t kBinBits = 11;
constexpr int64_t kSearchBytes = 64 + (4 << kBinBits);
struct SelectPass {
  Split split;
  void* positions = nullptr;
  int64_t kept = 0;
  int64_t enough = 0;
  int64_t position_bits = 0;
  void* searches = nullptr;
  void* passed = nullptr;
};

/// One block searches a row of up to this length sooner than several launches can.
constexpr int64_t kLongestUnsplit = 32768;

struct Selection {
  int64_t threads = 0;

  Fields fields() { return {{"threads", &threads}}; }
};

/// How many items a block can sort, beside its histogram.
int64_t most_selected(DataType type) { return size_of(type) > 4 ? 2048 : 4096; }

/// More would cost more to sort than a further histogram does.
int64_t enough_for(int64_t kept, DataType type) {
  const int64_t most = most_selected(type);
  return static_cast<int64_t>(std::bit_ceil(
      static_cast<uint64_t>(std::clamp<int64_t>(std::min(kept, most) * 3 / 2, 64, most))));
}

Candidates<Selection> selections(const Region& region) {
  const auto* op = region.anchored_by<ArgSort>();
  if (op == nullptr) return {};
  const View& x = anchor_of(region).inputs[0];
  if (op->count == x.dim(-1) || x.dim(-1).range().max <= 256) return {};
  if (op->count.range().min > most_selected(x.type))
    return {.declined = "it keeps more than a block can sort"};
  if (x.dim(-1).range().max <= 4096) return {{{256}}};
  return {{{1024}, {256}}};
}

Offer offer_selection(const Target& /*target*/, const Region& region) {
  return selections(region).offer();
}

/// The launches for rows that are split.
class SplitSearch {
 public:
  SplitSearch(CompositeWriter& writer, int threads, int key_bits, const Size& most_rows,
              int64_t room)
      : key_bits_(key_bits),
        narrow_(writer.entry("narrow_parts", threads, kPass)),
        gather_(writer.entry("gather_parts", threads, kPass)),
        sort_(writer.entry("sort_gathered", static_cast<int>(std::min<int64_t>(room / 2, 1024)),
                           kPass)),
        searches_(writer.scratch(most_rows * kSearchBytes)),
        passed_(writer.scratch(most_rows * (room * item_bytes(key_bits)))) {
    writer.constant("kSearchBytes", kSearchBytes);
  }

  void start(const GeneratedKernel& kernel, const Launch& launch, int64_t rows,
             SelectPass pass) const {
    pass.searches = searches_.in(launch);
    pass.passed = passed_.in(launch);
    launch.stream.fill(pass.searches, 0, rows * kSearchBytes);
    // Once a row is settled, which most often takes two, the rest return at once.
    for (int64_t left = ceil_div(key_bits_, kBinBits) + ceil_div(pass.position_bits, kBinBits);
         left > 0; --left) {
      narrow_.start(kernel, launch, rows * pass.split.parts, pass);
    }
    gather_.start(kernel, launch, rows * pass.split.parts, pass);
    sort_.start(kernel, launch, rows, pass);
  }

  static constexpr const char* kPass = "SelectPass<Problem::Key>";

 private:
  int64_t key_bits_;
  Entry narrow_;
  Entry gather_;
  Entry sort_;
  ScratchPart searches_;
  ScratchPart passed_;
};

std::unique_ptr<Kernel> make_selection(Target& target, const Region& region, const Config& config) {
  const auto threads = static_cast<int>(selections(region).find(config).threads);
  const auto& op = std::get<ArgSort>(anchor_of(region).op);
  const View& x = anchor_of(region).inputs[0];
  const Size rows = row_count(x.shape);
  const int64_t room = enough_for(op.count.range().max, x.type);

  CompositeWriter writer(target, region);
  const int64_t enough_blocks = writer.multiprocessors() * 1024 / threads;
  writer.add_rows(x);
  const int key_bits = add_sort_key(writer, x.type, op.descending);
  writer.constant("kSelectThreads", threads);
  writer.constant("kMostSelected", room);
  const Entry select = writer.entry("select_row", threads, SplitSearch::kPass);
  std::optional<SplitSearch> search;
  if (x.dim(-1).range().max > kLongestUnsplit && rows.range().min <= enough_blocks / 2)
    search.emplace(writer, threads, key_bits, minimum(rows, enough_blocks / 2), room);
  std::optional<Sorter> sorter;
  if (op.count.range().max > room) sorter.emplace(writer, key_bits, rows, x.dim(-1));

  const int result = region.stores.at(0).operand;
  const auto run = [=](const GeneratedKernel& kernel, const Launch& launch) {
    const int64_t kept = op.count.evaluate(launch.symbols);
    if (sorter && kept > room) return sorter->order(kernel, launch, launch.operands[result], kept);
    const int64_t row_total = rows.evaluate(launch.symbols);
    const int64_t length = x.dim(-1).evaluate(launch.symbols);
    require_sortable(length);
    const SelectPass pass{split_row(length, 8 * int64_t{threads},
                                    length > kLongestUnsplit ? enough_blocks / row_total : 1),
                          launch.operands[result], kept, enough_for(kept, x.type),
                          static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(length)))};
    if (search && pass.split.parts > 1) return search->start(kernel, launch, row_total, pass);
    select.start(kernel, launch, row_total, pass);
  };
  return writer.finish("radix_select.cuh", run);
}

}  // namespace

std::unique_ptr<Tactic> make_radix_select_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_selection, make_selection>>("radix_select",
                                                                                 target);
}

}  // namespace burnish::cuda
