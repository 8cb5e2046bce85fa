// Prints a region's scalar program as statements. Loads and stores at neighbouring, aligned offsets
// become one vector access, so tiling a region is all it takes to vectorise it.
#pragma once

#include <set>
#include <utility>

#include "cuda/codegen/syntax.h"

namespace burnish::cuda {

/// Up to 16 bytes at once.
struct Access {
  int operand = 0;
  Size offset;
  std::vector<Size> guards;
  bool per_element = false;
  /// The node in each lane.
  std::vector<int> nodes;
  /// Of a store: whether it reports an overflow.
  bool checked = false;
};

class Printer {
 public:
  Printer(const Region& region, const Syntax& syntax);

  const std::vector<Access>& loads() const { return loads_; }
  const std::vector<Access>& planned_stores() const { return stores_; }
  /// Whether the load's address is known without reading any data.
  static bool is_direct(const Access& load);
  std::string type_of(const Access& load) const;
  std::string expression_of(const Access& load) const;

  /// Says that a load or a node is already at hand under this name.
  void bind_load(size_t load, std::string name) { load_names_[load] = std::move(name); }
  void bind_node(int node, std::string name) { node_names_[node] = std::move(name); }
  /// Has the stores to `operand` go through `pointer` instead of its own.
  void redirect_stores(int operand, std::string pointer) {
    redirected_ = {operand, std::move(pointer)};
  }

  /// Later per-element names, and those of the reduced variables, end in `suffix`. If `condition`
  /// is not empty, memory is touched only where it holds.
  void enter_element(std::string suffix, std::string condition);
  /// Likewise for accesses that are not per element.
  void set_row_condition(std::string condition) { row_condition_ = std::move(condition); }

  /// Has stores print no branch. Those that may overflow are added to an OverflowCheck, `check`.
  void avoid_branches() { avoids_branches_ = true; }

  /// Each prints what it needs and has not been printed, and returns the name.
  std::string load(size_t position);
  std::string node(int id);
  /// Prints every value first, since a store would keep later loads from moving up.
  void stores(bool per_element, const std::string& extra_condition = "");
  /// Prints the checks of the subscripts so far, which are stores too. `stores` calls it, and so
  /// must whoever opens or closes a scope.
  void report_faults();

  void line(std::string_view statement);
  /// Returns what has been printed since the last call.
  std::string take() { return std::exchange(out_, {}); }

 private:
  std::string size(const Size& expression, bool wide = false) const;
  std::string condition(std::span<const Size> guards, bool per_element) const;
  std::string suffixed(std::string name, bool per_element) const {
    return per_element ? name + suffix_ : name;
  }
  void need_subscripts(const Size& expression, std::span<const Size> guards);
  std::string value(int id);
  /// Node `source`, as exactly as node `id` needs, which rounds and saturates it.
  std::string to_saturate(int id, int source);
  std::string call(int id, const std::vector<std::string>& args) const;

  const Region& region_;
  const Syntax& syntax_;
  std::vector<Access> loads_;
  std::vector<Access> stores_;
  /// By node: its load and its lane there.
  std::vector<std::pair<size_t, size_t>> lanes_;
  std::vector<bool> may_approximate_;
  std::vector<std::string> load_names_;
  std::vector<std::string> node_names_;
  std::pair<int, std::string> redirected_{-1, ""};
  std::set<std::string> printed_;
  std::vector<std::string> faults_;
  std::string suffix_;
  std::string element_condition_;
  std::string row_condition_;
  bool avoids_branches_ = false;
  std::string out_;
};

/// Notes each subscript's id in its `operand`. That survives tiling, and is what a fault reports.
Region with_fault_sites(Region region);

/// The callable that applies `fn` exactly, such as "fn::add".
std::string function_name(Fn fn);

}  // namespace burnish::cuda
