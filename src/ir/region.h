// A region is the unit that one tactic computes: an optional anchor, and a scalar program over a
// loop nest. It knows its operands only by position, so equal regions share a kernel and a timing.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/view.h"

namespace burnish {

/// A flat array that a region reads or writes. Arrays that it writes overlap no other.
struct Operand {
  DataType type = DataType::f32;
  Size elements;
  bool constant = false;
  bool written = false;
  /// For the anchor's weights: whether each four terms of a sum, from its start, have two zeros.
  bool sparse = false;
};

/// A tensor within an operand.
struct View {
  int operand = 0;
  DataType type = DataType::f32;
  Shape shape;
  /// In elements, as an expression of axis placeholders.
  Size offset;

  int64_t rank() const { return std::ssize(shape); }
  const Size& dim(int64_t axis) const { return shape[axis < 0 ? axis + rank() : axis]; }
  Size at(std::span<const Size> index) const { return offset.substitute(AtomKind::axis, index); }
  Size start() const { return at(Index(shape.size())); }
  /// Nothing if steps along `axis` are uneven or depend on other axes; 0 if its size is 1.
  std::optional<Size> stride(int64_t axis) const;
  /// Nothing unless every axis has a stride.
  std::optional<Shape> strides() const;
  bool is_row_major() const;
};

/// The offsets of a row-major tensor, over axis placeholders.
Size row_major_offset(const Shape& shape);

/// One step of the scalar program. A node of a float type under 32 bits is held as f32.
struct Node {
  enum class Kind : uint8_t {
    constant,   // `literal`
    index,      // the value of `expression`, as i64
    within,     // whether every guard holds
    load,       // `operand` at offset `expression`; 0 where a guard fails, with no access
    subscript,  // args[0] clamped to [0, `expression`). It binds the subscript with this node's id.
                // Clamping, where the guards hold, is a fault to report.
    apply,      // `fn` of args
    cast,       // args[0] converted to `type`
    bitcast,    // the bits of args[0], in its own type, as `type`
    reduce,     // `fn` over the reduced loops of args[0]; but see `sums_runs`
    anchor,     // the anchor's result at the outer index, or `expression` columns from there
  };
  Kind kind = Kind::constant;
  DataType type = DataType::f32;
  std::vector<int> args;
  Fn fn = Fn::add;
  Scalar literal;
  int operand = -1;
  Size expression;
  /// Each holds where it is 0 or more.
  std::vector<Size> guards;
  /// Whether it changes within the reduced loops. RegionBuilder works this out.
  bool per_element = false;
  /// The node to blame for a subscript's fault.
  Origin origin;
};

/// Writes a node, converted to the operand's type. No element is written twice, except that the
/// columns of a pair or a run write what they have in common. It is dropped if its offset has a
/// subscript that was clamped. Only a GPU's programs have either.
struct Store {
  int node = 0;
  int operand = 0;
  Size offset;
  /// Whether it is inside the reduced loops.
  bool per_element = false;
  /// If set, the operand is f16, and a finite value that does not fit is this node's Overflow.
  Origin overflow;
};

/// A primitive that a scalar program cannot express well. Matrix work is followed by any scalar
/// program with no reduced loops. The others only have their result stored, row-major unless it is
/// a Scan's and the back end accepts another order.
struct Anchor {
  Op op;
  std::vector<View> inputs;
  DataType result_type = DataType::f32;
  Origin origin;
  /// Only if it has several results. It then writes each itself, row-major, to a whole operand. The
  /// region has no scalar program, and its one loop counts the elements of them all.
  std::vector<View> outputs;
};

struct Region {
  std::vector<Operand> operands;
  std::optional<Anchor> anchor;
  /// The extents of the index variables, outermost first. With an anchor, its result's shape.
  Shape outer;
  /// The extents of the reduced loops, whose variables are numbered after the outer ones.
  Shape reduced;
  /// Each node uses only earlier ones.
  std::vector<Node> nodes;
  std::vector<Store> stores;
  /// The step that the tuner offers it for. It is not part of the text.
  std::string name;

  /// Outer variables, then reduced ones.
  Index index_variables() const;
  template <class T>
  const T* anchored_by() const {
    return anchor ? std::get_if<T>(&anchor->op) : nullptr;
  }
  /// The symbols that it uses, in order of their ids.
  std::vector<Size> symbols() const;
  /// By id, as a launch takes them.
  std::vector<int64_t> opt_symbols() const;
  /// Equal text means equal work.
  std::string str() const;
};

/// Appends nodes to a region, sharing equal ones and dropping guards that always hold.
class RegionBuilder {
 public:
  explicit RegionBuilder(Region& region) : region_(region) {}

  int add(Node node);
  int constant(DataType type, Scalar value);
  int index(const Size& expression);
  int load(int operand, const Size& offset, std::vector<Size> guards = {});
  int apply(Fn fn, std::vector<int> args);
  int cast(int node, DataType type);
  int reduce(Fn fn, int node);

  /// Gives the node that stands in for the anchor's result at an index.
  using AnchorAt = std::function<int(const Index&)>;
  /// Adds the nodes and stores of `source`, which has the same operands, with its index variables
  /// replaced by `index`.
  void inline_program(const Region& source, const Index& index, const AnchorAt& anchor_at = {});
  /// The same at `count` columns from `index` on, for a source with an anchor. Where it
  /// `sums_runs`, those columns are summed. If they are only part of a run, a reduction of that sum
  /// remains.
  void inline_columns(const Region& source, const Index& index, int64_t count,
                      const AnchorAt& anchor_at);

 private:
  /// `ids` has the copies of the nodes before it.
  int inline_node(Node node, const Index& index, const std::vector<int>& ids,
                  const AnchorAt& anchor_at);
  void inline_stores(const Region& source, const Index& index, const std::vector<int>& ids);
  bool varies(const Size& expression) const;
  Region& region_;
  std::unordered_map<std::string, int> shared_;
};

/// Whether it follows a product, and reads columns 2 n and 2 n + 1 together, as a gate does.
bool pairs_columns(const Region& region);

/// Whether it follows a product, and has reductions. Each adds its argument over an aligned run of
/// `kSummedRun` columns, and is only stored.
bool sums_runs(const Region& region);
constexpr int64_t kSummedRun = 32;

/// The f32 node that node `id` rounds to a 16-bit float, if it does.
std::optional<int> before_rounding_to_half(const Region& region, int id);

/// The same work with no anchor, for a region whose anchor `is_sum_of_products`: that plain
/// sum. It is what every other tactic is checked against.
Region expand_anchor(const Region& region);

/// What follows the anchor, as a region that reads the anchor's row-major result from a new last
/// operand of type `result`.
Region epilogue_of(const Region& region, DataType result);

/// The same work in as few loops as keep the offsets linear. The region must have no anchor.
Region coalesce_loops(const Region& region);

}  // namespace burnish
