// How a region's sizes, operands and types are spelled in CUDA C++, where `a` is the Arguments.
#pragma once

#include <string>

#include "backend/regions.h"
#include "cuda/launch_values.h"

namespace burnish::cuda {

/// It notes the launch values that it spells, so all the code of one kernel needs the same Syntax.
class Syntax {
 public:
  explicit Syntax(const Region& region);

  /// `code`, after an include of `header` and the definitions of Index and Arguments.
  KernelSource source(std::string_view header, std::string_view code) const;

  using LeafNamer = std::function<std::string(const Atom&)>;
  /// Variables are i0, i1 and so on, unless `name` is given. `wide` forces 64-bit arithmetic.
  std::string size(const Size& size, const LeafNamer& name = {}, bool wide = false) const;
  /// For an Unsigned `dividend` that an Index could hold, and a divisor with no variables.
  std::string quotient(std::string_view dividend, const Size& divisor) const;
  std::string operand(int position) const;
  /// A pointer to the element of `view` at `index`.
  std::string address(const View& view, const Index& index) const;

 private:
  std::string atom(const Atom& atom, const LeafNamer& name, bool wide) const;
  /// A size with no variables.
  std::string uniform(const Size& size, bool wide) const;
  /// Nothing if the arguments have no room for it.
  std::optional<size_t> slot_of(const LaunchValue& value) const;
  size_t slot_count() const;

  std::vector<DataType> operand_types_;
  std::vector<int> symbols_;
  mutable std::vector<LaunchValue> values_;
  bool wide_ = false;
  bool small_types_ = false;
};

/// The type in memory, and the type that registers hold it as.
std::string stored_type(DataType type);
std::string held_type(DataType type);
std::string literal(DataType type, Scalar value);

/// Writes the struct that a kernel template takes as its parameter.
class ProblemWriter {
 public:
  explicit ProblemWriter(const Region& region) : syntax_(region) {}

  const Syntax& syntax() const { return syntax_; }
  void type(std::string_view name, std::string_view definition);
  void constant(std::string_view name, int64_t value);
  void flag(std::string_view name, bool value);
  void size(std::string_view name, const Size& value);
  /// A function of the Arguments and of `arity` indices, named i0, i1 and so on.
  void function(std::string_view name, int arity, std::string_view result);
  void add(std::string_view members) { members_ += members; }

  /// The whole source. Each entry is a kernel's definition.
  KernelSource source(std::string_view header, std::string_view entries) const;

 private:
  Syntax syntax_;
  std::string members_;
};

/// `extern "C" __global__ void name(Arguments a, more...) { body }`, where `shared` is the dynamic
/// shared memory.
std::string entry_point(std::string_view name, int threads, int blocks_per_sm,
                        std::string_view body, std::string_view more_parameters = "");

}  // namespace burnish::cuda
