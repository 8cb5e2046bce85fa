// Suppress: the host side of kernels/suppress.cuh.
#include <algorithm>

#include "cuda/composites/kernels.h"
#include "cuda/composites/sort.h"

namespace burnish::cuda {
namespace {

constexpr int kSuppressThreads = 512;
constexpr int64_t kTriedTogether = 64;
constexpr int64_t kMostRounds = 64;
/// The work is the product of the numbers of boxes and of those kept. Rounds pay from about here.
constexpr int64_t kLeastKeptForRounds = kSuppressThreads + 1;

// As in kernels/suppress.cuh.
constexpr int64_t kProgressBytes = 12;
struct SuppressPass {
  int64_t first = 0;
  int64_t end = 0;
  void* order = nullptr;
  void* progress = nullptr;
  void* dropped = nullptr;
};

void add_boxes(CompositeWriter& writer, const Suppress& op, const std::vector<View>& inputs) {
  const View& boxes = inputs[0];
  writer.type("Number", stored_type(boxes.type));
  writer.flag("kRanked", op.ranked);
  writer.flag("kCentred", op.centred);
  writer.flag("kGrouped", boxes.dim(2) == 5);
  writer.size("classes", inputs[1].dim(1));
  writer.size("count", op.count);
  writer.add_element("edge", boxes);
  writer.add_element("overlap", inputs[2]);
  writer.add(
      text("  static INLINE bool passes(const Arguments& a, Number score) {{ return {}; }}\n",
           inputs.size() > 3 ? "score > " + writer.read(inputs[3], {}) : "score == score"));
}

}  // namespace

std::unique_ptr<Kernel> kernel_for(const Suppress& op, Target& target, const Region& region) {
  const View& scores = anchor_of(region).inputs[1];
  const Size lists = row_count(scores.shape);
  const Size length = scores.dim(2);
  CompositeWriter writer(target, region);
  writer.constant("kThreads", kSuppressThreads);
  writer.constant("kTriedTogether", kTriedTogether);
  writer.add_rows(scores);
  writer.add_result();
  add_boxes(writer, op, anchor_of(region).inputs);

  std::optional<Sorter> sorter;
  ScratchPart order;
  if (!op.ranked) {
    sorter.emplace(writer, add_sort_key(writer, scores.type, true), lists, length);
    order = writer.scratch(lists * length * 8);
  }
  const Entry keep = writer.entry("keep_boxes", kSuppressThreads, "SuppressPass");
  const int64_t most_lists_in_rounds = writer.multiprocessors() / 2;
  Entry drop;
  ScratchPart state;
  if (op.count.range().max >= kLeastKeptForRounds && lists.range().min <= most_lists_in_rounds) {
    drop = writer.entry("drop_later_boxes", kSuppressThreads, "SuppressPass");
    state = writer.scratch(minimum(lists, most_lists_in_rounds) * (length + kProgressBytes));
  }

  return writer.finish("suppress.cuh", [=](const GeneratedKernel& kernel, const Launch& launch) {
    const int64_t list_total = lists.evaluate(launch.symbols);
    const int64_t boxes = length.evaluate(launch.symbols);
    const bool in_rounds = op.count.evaluate(launch.symbols) >= kLeastKeptForRounds &&
                           list_total <= most_lists_in_rounds;
    SuppressPass pass;
    if (in_rounds) {
      pass.progress = state.in(launch);
      pass.dropped = static_cast<char*>(pass.progress) + (list_total * kProgressBytes);
      launch.stream.fill(pass.progress, 0, list_total * (boxes + kProgressBytes));
    }
    if (sorter) {
      pass.order = order.in(launch);
      sorter->order(kernel, launch, pass.order, boxes);
    }
    const int64_t span = split_row(boxes, kSuppressThreads, in_rounds ? kMostRounds : 1).span;
    for (; pass.first < boxes; pass.first = pass.end) {
      pass.end = std::min(pass.first + span, boxes);
      keep.start(kernel, launch, list_total, pass);
      drop.start(kernel, launch, list_total * ceil_div(boxes - pass.end, kTriedTogether), pass);
    }
  });
}

}  // namespace burnish::cuda
