// The graph: blocks of instructions in SSA form. It is built by a Builder and changed by
// rewriting it into a new one.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/ops.h"

namespace burnish {

struct Type {
  DataType element = DataType::f32;
  Shape shape;
  /// Whether the host holds it, rather than the device. Only the last pass sets this.
  bool on_host = false;

  friend bool operator==(const Type&, const Type&) = default;
  std::string str() const;
};

/// The ONNX node that an instruction came from.
struct SourceNode {
  std::string name;
  std::string op_type;
  /// Whether the user has asked for it to read, and to write, f32.
  bool wide_operands = false;
  bool wide_results = false;
  /// Whether the model lets its product round the data to 8 bits.
  bool coarse = false;
};
using Origin = std::shared_ptr<const SourceNode>;

/// "node 'conv1' (Conv)".
std::string describe(const Origin& origin);

struct Instruction;

/// One result of an instruction.
class Value {
 public:
  Value() = default;
  explicit Value(const Instruction* instruction, int index = 0)
      : instruction_(instruction), index_(index) {}

  explicit operator bool() const { return instruction_ != nullptr; }
  const Instruction& instruction() const { return *instruction_; }
  int index() const { return index_; }

  inline const Type& type() const;
  DataType element() const { return type().element; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return std::ssize(shape()); }
  /// A negative axis counts from the end.
  const Size& dim(int64_t axis) const { return shape()[axis < 0 ? axis + rank() : axis]; }

  inline const Op& op() const;
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op());
  }
  inline bool is(Fn fn) const;
  inline Value operand(size_t position) const;

  friend bool operator==(const Value&, const Value&) = default;

 private:
  const Instruction* instruction_ = nullptr;
  int index_ = 0;
};

struct Block;

struct Instruction {
  /// Unique in the module, and rising in the order of creation.
  int id = 0;
  Op op;
  std::vector<Value> operands;
  std::vector<Type> types;
  /// The bodies of control flow. They may use any value that is visible to the instruction.
  std::vector<std::unique_ptr<Block>> blocks;
  Origin origin;
  /// A narrower type that the result may be rounded to, wherever it is written to memory.
  std::optional<DataType> storage;
  /// In that type it is held times 2^-exponent. A finite value that f16 cannot hold is an Overflow.
  int64_t exponent = 0;
  /// For a MatMul or a Conv: whether its weights are 2:4, so that a kernel may skip their zeros.
  bool sparse = false;
};

/// An atom that equals a simpler size, or itself with a narrower range, throughout a block. A Check
/// at run time makes it true.
struct Fact {
  Size atom;
  Size value;
};

struct Block {
  std::vector<Value> parameters;
  std::vector<std::unique_ptr<Instruction>> instructions;
  std::vector<Value> results;
  /// What a body gives back to its If or Loop besides tensors.
  Shape sizes;
  std::vector<Fact> facts;
};

struct Input {
  std::string name;
  /// Constants, and symbols that a run binds. The parameter's own type may name equal ones instead.
  Shape shape;
  /// Of a few integers: each as a size. They are read only if the input `steers`.
  Shape values;
  /// Whether sizes or control flow depend on its values.
  bool steers = false;
};

struct Module {
  Block body;
  std::vector<Input> inputs;  // one for each parameter of the body
  std::vector<std::string> output_names;
  /// A symbol that is bound only if the module `is_random`. Its low 32 bits count the runs of a
  /// context, and the rest differ between contexts.
  Size run_number;
  bool is_random = false;
  /// For each symbol of an input's shape, what the name of its axis says that it equals. It is
  /// empty if names are not to be trusted at all.
  Shape equal_by_name;
  /// Sizes that met in a broadcast, and were required to be equal only because their names are. A
  /// run in which one of them is 1 and the other is not needs a module built without
  /// `equal_by_name`.
  std::vector<std::pair<Size, Size>> presumed_equal;
  /// By id, the formula of each symbol that only stands for a long one: see Builder::abbreviated.
  std::map<int, Size> abbreviations;
  int symbol_count = 0;
  int instruction_count = 0;

  Size new_symbol(Range range, int64_t opt) { return Size::symbol(symbol_count++, range, opt); }
};

const Type& Value::type() const { return instruction_->types[index_]; }
const Op& Value::op() const { return instruction_->op; }
Value Value::operand(size_t position) const { return instruction_->operands[position]; }
bool Value::is(Fn fn) const { return as<Map>() != nullptr && as<Map>()->fn == fn; }

std::vector<Value> results_of(const Instruction& instruction);
/// In order, with an If or a Loop after the instructions within it.
void for_each_instruction(const Block& block, const std::function<void(const Instruction&)>& visit);
/// `size` with each fact applied in turn.
Size apply_facts(Size size, std::span<const Fact> facts);

/// The result types of `op`, or an Error that says why the operands do not suit it. Sizes that must
/// be equal are passed to `require_equal`, with what they are.
using SizeRequirement = std::function<void(const Size&, const Size&, std::string_view what)>;
std::vector<Type> infer_types(const Op& op, std::span<const Value> operands,
                              const SizeRequirement& require_equal);

/// How many whole windows fit in `extent`.
Size window_count(const Size& extent, const Size& window, int64_t stride, int64_t dilation);

/// Throws the Error of a Check that does not hold for these values of the symbols.
void run_check(const Check& check, const Origin& origin, std::span<const int64_t> symbols);
/// Gives `read.symbol` its value, or throws an Error if that is out of its range.
void bind_size(const ReadSize& read, int64_t value, const Origin& origin,
               std::span<int64_t> symbols);
/// What a run throws when `origin` met an index out of range.
Error index_error(const Origin& origin);

constexpr double kLargestF16 = 65504;

/// What a run throws when a value that we narrowed to f16 did not fit.
class Overflow : public Error {
 public:
  explicit Overflow(const Origin& origin);
  const std::string& node() const { return node_; }

 private:
  std::string node_;
};

/// Who answers for an overflow of `operand` when `reader` narrows it: the node that made it, if
/// any.
const Origin& blamed_for_overflow(Value operand, const Origin& reader);

/// Drops what no result needs, and moves each Check up to where its symbols are known.
void tidy(Module& module);

std::string print(const Module& module);

}  // namespace burnish

template <>
struct std::hash<burnish::Value> {
  size_t operator()(burnish::Value value) const noexcept {
    return (static_cast<size_t>(value.instruction().id) * 31) + value.index();
  }
};
