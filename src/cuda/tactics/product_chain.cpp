#include "cuda/tactics/product_chain.h"

#include <algorithm>

namespace burnish::cuda {
namespace {

/// The most columns of one wgmma. Their sums take half of a thread's registers.
constexpr int64_t kWidestLink = 256;
/// Every tile reads all of them, which larger ones would not repay.
constexpr int64_t kMostChainedWeights = 4 << 20;

/// The index of row i1 and column i2 of a link's result.
Index index_in(const Region& region, const Size& columns) {
  const MatrixShape shape(region);
  Index index = joined(shape.batch_index(),
                       delinearize(Size::variable(AtomKind::index, 1, shape.rows), shape.row_dims));
  index.push_back(Size::variable(AtomKind::index, 2, columns));
  return index;
}

/// Whether each row that `next` multiplies is just that row of the result of `link`.
bool multiplies_rows_of(const Link& link, const Link& next) {
  const View& left = anchor_of(next.region).inputs[0];
  const Size& depth = link.region.outer.back();
  if (const auto* conv = next.region.anchored_by<Conv>()) {
    const View& filter = anchor_of(next.region).inputs[1];
    const auto is_zero = [](const Size& pad) { return pad == 0; };
    if (element_count(filter.shape) != filter.dim(0) * depth ||
        !std::ranges::all_of(joined(conv->pad_before, conv->pad_after), is_zero) ||
        !std::ranges::all_of(conv->strides, [](int64_t stride) { return stride == 1; }))
      return false;
  }
  const Store& store = *std::ranges::find(link.region.stores, link.output, &Store::operand);
  return left.dim(-1) == depth && left.type == link.region.operands[link.output].type &&
         MatrixShape(link.region).rows == MatrixShape(next.region).rows &&
         has_aligned_rows(left, -1) &&
         left.at(index_in(next.region, depth)) ==
             store.offset.substitute(AtomKind::index, index_in(link.region, depth)) &&
         std::ranges::count(next.region.nodes, next.input, &Node::operand) == 0;
}

/// Which link is the body, if the others are narrow enough.
std::optional<size_t> body_of(const Chain& chain) {
  const auto width = [&](size_t i) { return chain.links[i].region.outer.back().constant_term(); };
  const size_t body = chain.links.size() == 3 || width(0) < width(1) ? 1 : 0;
  for (size_t i = 0; i < chain.links.size(); ++i) {
    if (i != body && width(i) > kWidestLink) return std::nullopt;
  }
  return body;
}

/// The bytes of a link's operands that vary, but for those that it hands on or is handed.
double own_bytes(const ProductLink& link) {
  const Region& region = link.region;
  const auto size = [&](int operand) {
    const bool counts =
        operand >= 0 && operand != link.output && !region.operands[operand].constant;
    return counts ? static_cast<double>(size_of(region.operands[operand].type)) : 0;
  };
  double bytes = 0;
  for (const Node& node : region.nodes) bytes += size(node.operand);
  for (const Store& store : region.stores) bytes += size(store.operand);
  return bytes * static_cast<double>(link.rows.opt() * link.columns);
}

double handed_bytes(const ProductLink& link) {
  const int64_t element = link.output < 0 ? 0 : 16 / link.run;
  return static_cast<double>(link.rows.opt() * link.columns * element);
}

double input_bytes(const ProductLink& link) {
  return static_cast<double>(element_count(link.left().shape).opt()) *
         static_cast<double>(size_of(link.left().type));
}

}  // namespace

bool ProductChain::suits(const Chain& chain) {
  const std::vector<Link>& links = chain.links;
  if (!std::ranges::all_of(links, ProductLink::suits)) return false;
  int64_t weights = 0;
  for (size_t i = 0; i < links.size(); ++i) {
    weights += element_count(anchor_of(links[i].region).inputs[1].shape).constant_term();
    if (i > 0 && !multiplies_rows_of(links[i - 1], links[i])) return false;
  }
  return weights <= kMostChainedWeights && body_of(chain);
}

ProductChain::ProductChain(const Chain& chain, const Syntax& syntax)
    : body(body_of(chain).value()) {
  for (size_t i = 0; i < chain.links.size(); ++i) {
    const ProductLink& link = links.emplace_back(chain.renumbered(i));
    writers.emplace_back(link, link.run, syntax);
  }
}

bool ProductChain::suits_turns_of(int64_t columns) const {
  const int64_t group = links[body].group();
  return columns % group == 0 && (columns == group || columns < 2 * links[body].columns);
}

double ProductChain::moved_bytes() const {
  double bytes = input_bytes(links[0]);
  for (const ProductLink& link : links)
    bytes += own_bytes(link) + (link.is_private ? 0 : handed_bytes(link));
  return bytes;
}

double ProductChain::epilogue_reads() const {
  double bytes = 0;
  for (size_t i = 0; i < links.size(); ++i) {
    if (writers[i].epilogue().row_registers > 0) bytes += own_bytes(links[i]);
  }
  return bytes;
}

std::string ProductChain::prefetcher(std::string_view function, const Syntax& syntax) const {
  std::string calls;
  for (const ProductLink& link : links) {
    const Index index = index_in(link.region, link.columns);
    const Size dense = linearize(index, link.region.outer);
    for (const Node& node : link.region.nodes) {
      if (node.kind != Node::Kind::load || !node.guards.empty() ||
          node.expression.substitute(AtomKind::index, index) != dense)
        continue;
      const auto element = static_cast<int64_t>(size_of(node.type));
      if (link.columns * element % 16 != 0) continue;
      calls += text("    {}({} + first * {}, count * {});\n", function,
                    syntax.operand(node.operand), link.columns, link.columns * element);
    }
  }
  return text(
      "  static INLINE void prefetch_rows(const Arguments& a, Index first, u32 count) {{\n{}  }}\n",
      calls);
}

double moved_alone(const ProductLink& link) {
  return input_bytes(link) + own_bytes(link) + handed_bytes(link);
}

int64_t ChainCut::tile_columns(size_t link) const {
  const ProductLink& own = chain.links[link];
  return link == chain.body ? columns : own.padded_columns(own.group());
}

int64_t ChainCut::piece_depth(size_t link) const {
  return link == 0 ? first_row_bytes : tile_columns(link - 1) * 16 / chain.links[link - 1].run;
}

int64_t ChainCut::row_bytes(size_t link) const {
  return link == 0 ? first_row_bytes : piece_depth(link) % 128 == 0 ? 128 : 64;
}

int64_t ChainCut::pieces(size_t link) const {
  return (link == 0 ? first_iterations : 1) * (link >= chain.body ? turns() : 1);
}

int64_t ChainCut::weight_bytes() const {
  int64_t bytes = 0;
  for (size_t i = 0; i < chain.links.size(); ++i) bytes += pieces(i) * piece_bytes(i);
  return bytes;
}

int64_t ChainCut::largest_piece() const {
  int64_t bytes = 0;
  for (size_t i = 0; i < chain.links.size(); ++i) bytes = std::max(bytes, piece_bytes(i));
  return bytes;
}

int64_t ChainCut::table_at(size_t link) const {
  int64_t bytes = 0;
  for (size_t i = 0; i < link; ++i)
    bytes += chain.writers[i].table_bytes(chain.links[i].padded_columns(tile_columns(i)));
  return bytes;
}

int64_t ChainCut::registers() const {
  const auto sums = [&](size_t link) { return tile_columns(link) / 2; };
  const auto fetched = [&](size_t link) {
    return tile_columns(link) / chain.links[link].group() * 2 *
           chain.writers[link].epilogue().row_registers;
  };
  const size_t body = chain.body;
  const int64_t of_head = chain.has_head() ? piece_depth(body) / 8 : 0;
  const int64_t totals = chain.has_tail() ? sums(body + 1) : 0;
  return std::max({chain.has_head() ? sums(0) + fetched(0) + fetched(body) : 0,
                   of_head + sums(body) + fetched(body) + totals,
                   chain.has_tail() ? totals + fetched(body + 1) : 0});
}

std::vector<WeightPiece> ChainCut::weights(const std::function<int64_t(int64_t)>& depth_at) const {
  std::vector<WeightPiece> all;
  const auto add = [&](size_t link, int64_t turn) {
    const int64_t depth = piece_depth(link);
    WeightPiece piece{link, link == chain.body ? turn * columns : 0, tile_columns(link),
                      row_bytes(link)};
    if (link > 0) {
      // Of each 64 bytes, lane q holds those from 16 q on, but tensor cores take a word from each
      // in turn.
      piece.words = words_in_order(link > chain.body ? turn * depth : 0, depth);
      for (int64_t& at : piece.words) at += ((at % 16 / 4) - (at % 64 / 16)) * 12;
      return all.push_back(piece);
    }
    for (int64_t iteration = 0; iteration < first_iterations; ++iteration) {
      piece.words = words_in_order(depth_at(iteration), depth);
      all.push_back(piece);
    }
  };
  if (chain.has_head()) add(0, 0);
  for (int64_t turn = 0; turn < turns(); ++turn) {
    add(chain.body, turn);
    if (chain.has_tail()) add(chain.body + 1, turn);
  }
  return all;
}

void ChainCut::add_links(ProblemWriter& problem, bool has_wgmma) const {
  constexpr std::array kNames{"Head", "Body", "Tail"};
  for (size_t i = 0; i < chain.links.size(); ++i) {
    const ProductLink& link = chain.links[i];
    problem.add(chain.writers[i].product(
        kNames.at(i + 1 - chain.body), link, {tile_columns(i), table_at(i), i > 0, has_wgmma},
        text("  static constexpr int kRowBytes = {}, kPieceBytes = {};\n", row_bytes(i),
             piece_bytes(i))));
  }
  // The kernels name their types even where they have no use for them.
  if (!chain.has_head()) problem.type("Head", "Body");
  if (!chain.has_tail()) problem.type("Tail", "Body");
  problem.flag("kHasHead", chain.has_head());
  problem.flag("kHasTail", chain.has_tail());
}

}  // namespace burnish::cuda
