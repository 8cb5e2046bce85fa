// From a region's nodes and index expressions to a tile program.
#include <unordered_map>

#include "cpu/tile/emitter.h"
#include "cpu/tile/words.h"

namespace burnish::cpu {
namespace {

using Code = Instruction::Code;
using Kind = Node::Kind;

class TileCompiler {
 public:
  TileCompiler(const Region& region, TileAxes axes, bool resident, InstructionSet set)
      : region_(region),
        axes_(axes),
        resident_(resident),
        set_(set),
        emitter_(set, static_cast<int>(region.outer.size() + region.reduced.size())),
        visited_(region.nodes.size()) {
    known_.nodes.resize(region.nodes.size());
  }

  TileProgram run() {
    for (const bool per_element : {false, true}) {
      std::vector<int> needed;
      for (const Store& store : region_.stores) {
        if (store.per_element == per_element) needed.push_back(store.node);
      }
      if (needed.empty()) continue;
      const auto store_all = [&] {
        for (const Store& each : region_.stores) {
          if (each.per_element == per_element) store(each);
        }
      };
      per_element ? in_reduced_loops(needed, store_all) : store_all();
    }
    // A subscript reports its faults even if simplifying has left it without a use.
    for (int id = 0; id < std::ssize(region_.nodes); ++id) {
      if (region_.nodes[id].kind != Kind::subscript || visited_[id]) continue;
      const auto check = [&] { value_of(id); };
      region_.nodes[id].per_element ? in_reduced_loops({id}, check) : check();
    }
    link_chains(emitter_.program(), axes_, set_);
    assign_registers(emitter_.program());
    return std::move(emitter_.program());
  }

 private:
  struct Known {
    std::vector<Local> nodes;
    std::unordered_map<std::string, Local> expressions;
  };

  std::vector<Instruction>& instructions() { return emitter_.program().instructions; }

  Varies axis_of(int loop) const {
    if (loop == axes_.row) return Varies::by_row;
    return loop == axes_.column ? Varies::by_column : Varies::never;
  }

  Varies extent_of(bool per_element) const {
    const auto count = region_.outer.size() + (per_element ? region_.reduced.size() : 0);
    Varies extent = Varies::never;
    for (size_t loop = 0; loop < count; ++loop) extent = extent | axis_of(static_cast<int>(loop));
    return extent;
  }

  // Subscripts within `size` are computed on the way.
  Varies varies_with(const Size& size) {
    Varies varies = Varies::never;
    size.for_each_leaf([&](const AtomPtr& atom) {
      if (atom->kind == AtomKind::index) varies = varies | axis_of(atom->id);
      if (atom->kind == AtomKind::subscript) varies = varies | value_of(atom->id).varies;
    });
    return varies;
  }

  Local combine(Fn fn, Local a, Local b) {
    return a.exists() ? emitter_.apply(fn, DataType::i64, {a, b}) : b;
  }

  template <class Make>
  Local remembered(const std::string& key, const Make& make) {
    if (const auto found = known_.expressions.find(key); found != known_.expressions.end()) {
      return found->second;
    }
    const Local local = make();
    return known_.expressions[key] = local;
  }

  Local evaluate(const AtomPtr& atom) {
    if (atom->kind == AtomKind::symbol) return emitter_.symbol(atom->id);
    if (atom->kind == AtomKind::subscript) return value_of(atom->id);
    if (atom->kind == AtomKind::index && axis_of(atom->id) == Varies::never) return {atom->id};
    return remembered(Size(atom).str(), [&] {
      if (atom->kind == AtomKind::index) {
        return emitter_.define({Code::iota, {kNone, axis_of(atom->id)}, {Local{atom->id}}});
      }
      const Local a = evaluate(atom->lhs);
      const Local b = evaluate(atom->rhs);
      if (atom->kind == AtomKind::div) return emitter_.floor_divide(a, b);
      return combine(atom->kind == AtomKind::min ? Fn::min : Fn::max, a, b);
    });
  }

  Local evaluate(const Size& size) {
    if (size.as_atom() != nullptr) return evaluate(size.terms()[0].factors[0]);
    if (varies_with(size) == Varies::never) return at_corner(size);
    return remembered(size.str(), [&] {
      // Parts that vary alike are summed first, so that a whole tile takes one addition.
      std::array<Local, 4> sums;
      Size steady = size.constant_term();
      for (const Term& term : size.terms()) {
        const Size part(0, {term});
        const Varies varies = varies_with(part);
        if (varies == Varies::never) {
          steady = steady + part;
          continue;
        }
        Local product = term.coefficient == 1 ? Local{} : emitter_.integer(term.coefficient);
        for (const AtomPtr& atom : term.factors)
          product = combine(Fn::mul, product, evaluate(atom));
        Local& sum = sums[static_cast<size_t>(varies)];
        sum = combine(Fn::add, sum, product);
      }
      Local total = steady == 0 ? Local{} : at_corner(steady);
      for (const Local sum : sums) total = sum.exists() ? combine(Fn::add, total, sum) : total;
      return total;
    });
  }

  Local sum_of(const std::vector<Product>& products) {
    std::vector<Product>& all = emitter_.program().products;
    const auto first = static_cast<int>(all.size());
    all.insert(all.end(), products.begin(), products.end());
    return emitter_.define(
        {.code = Code::polynomial, .first = first, .last = static_cast<int>(all.size())});
  }

  // The value at a tile's first element. The tile's own loops may occur only as plain factors.
  Local at_corner(const Size& size) {
    if (size.is_constant()) return emitter_.integer(size.constant_term());
    const auto factor = [&](const AtomPtr& atom) {
      return atom->kind == AtomKind::index ? atom->id : evaluate(atom).id;
    };
    if (size.as_atom() != nullptr) return {factor(size.terms()[0].factors[0])};
    return remembered("corner " + size.str(), [&] {
      const int one = emitter_.integer(1).id;
      std::vector<Product> products;
      if (size.constant_term() != 0) products.push_back({size.constant_term(), one, one});
      for (const Term& term : size.terms()) {
        Product product{term.coefficient, factor(term.factors[0]), one};
        for (size_t i = 1; i < term.factors.size(); ++i) {
          if (i > 1) product.left = sum_of({{1, product.left, product.right}}).id;
          product.right = factor(term.factors[i]);
        }
        products.push_back(product);
      }
      return sum_of(products);
    });
  }

  static bool is_same_along_rows(Varies varies, Varies extent) {
    return varies == Varies::never || (varies == Varies::by_row && extent == Varies::by_both);
  }

  Access access_to(int operand, const Size& offset, const std::vector<Size>& guards,
                   Varies extent) {
    Size corner = offset.constant_term();
    Size row_step;
    Size column_step;
    Size by_row;
    Size by_column;
    Size irregular;
    for (const Term& term : offset.terms()) {
      const Size part(0, {term});
      const Varies varies = varies_with(part);
      const bool down = is_same_along_rows(varies, extent);
      const auto step =
          part.stride_of(AtomKind::index, varies == Varies::by_row ? axes_.row : axes_.column);
      if (varies == Varies::never) {
        corner = corner + part;
      } else if (!step || *step == 0 || varies_with(*step) != Varies::never) {
        (down ? by_row : irregular) = (down ? by_row : irregular) + part;
      } else if (down) {
        corner = corner + part;
        row_step = row_step + *step;
      } else {
        by_column = by_column + part;
        column_step = column_step + *step;
      }
    }
    Access access{.operand = operand,
                  .start = at_corner(irregular == 0 ? corner + by_column : corner),
                  .row_step = at_corner(row_step),
                  .column_step = at_corner(column_step)};
    if (by_row != 0) access.start = combine(Fn::add, access.start, evaluate(by_row));
    if (irregular != 0) access.offsets = evaluate(irregular + by_column);
    for (const Size& guard : guards) {
      const Local value = evaluate(guard);
      Local& least = is_same_along_rows(value.varies, extent) ? access.row_guard : access.guard;
      least = combine(Fn::min, least, value);
    }
    return access;
  }

  bool is_plain(const Access& access, Varies extent) {
    return extent != Varies::never && access.start.varies == Varies::never &&
           !access.offsets.exists() && !access.row_guard.exists() && !access.guard.exists() &&
           access.column_step.id == emitter_.integer(1).id;
  }

  int add(const Access& access) {
    emitter_.program().accesses.push_back(access);
    return static_cast<int>(emitter_.program().accesses.size()) - 1;
  }

  Local load_bits(const Node& node) {
    Varies extent = varies_with(node.expression);
    for (const Size& guard : node.guards) extent = extent | varies_with(guard);
    const Access access = access_to(node.operand, node.expression, node.guards, extent);
    return emitter_.define({.code = is_plain(access, extent) ? Code::place : Code::load,
                            .result = {kNone, extent, static_cast<uint8_t>(size_of(node.type))},
                            .first = add(access)});
  }

  Local anchor_bits(const Node& node) {
    return emitter_.define(
        {Code::anchor, {kNone, Varies::by_both, static_cast<uint8_t>(size_of(node.type))}});
  }

  Local least_guard(const Node& node) {
    Local least;
    for (const Size& guard : node.guards) least = combine(Fn::min, least, evaluate(guard));
    return least.exists() ? least : emitter_.integer(0);
  }

  Local value_of(int id) {
    if (!known_.nodes[id].exists()) {
      const Local value = compute(id);
      known_.nodes[id] = value;
      visited_[id] = true;
    }
    return known_.nodes[id];
  }

  Local compute(int id) {
    const Node& node = region_.nodes[id];
    const DataType from = node.args.empty() ? node.type : region_.nodes[node.args.back()].type;
    switch (node.kind) {
      case Kind::constant: return emitter_.constant(node.type, node.literal);
      case Kind::index: return evaluate(node.expression);
      case Kind::within: return combine(Fn::less_equal, emitter_.integer(0), least_guard(node));
      case Kind::load: return emitter_.decode(node.type, load_bits(node));
      case Kind::cast:
        if (node.type == DataType::f32 && has_word_form(region_, node.args[0]))
          return emitter_.convert_words(DataType::i32, node.type, word_of(node.args[0]));
        return emitter_.convert(from, node.type, value_of(node.args[0]));
      case Kind::bitcast:
        return emitter_.decode(node.type, emitter_.encode(from, value_of(node.args[0])));
      case Kind::apply: return apply(node, compute_type(from));
      case Kind::reduce: return reduce(node);
      case Kind::anchor: return emitter_.decode(node.type, anchor_bits(node));
      case Kind::subscript: {
        const std::array args{value_of(node.args[0]), evaluate(node.expression), least_guard(node)};
        const Varies varies = args[0].varies | args[1].varies | args[2].varies;
        return emitter_.define(
            {.code = Code::subscript, .result = {kNone, varies}, .args = args, .first = id});
      }
    }
    return {};
  }

  Local word_of(int id) {
    return remembered("word " + std::to_string(id), [&] {
      const Node& node = region_.nodes[id];
      if (node.kind == Kind::constant)
        return Local{emitter_.integer(node.literal.i).id, Varies::never, sizeof(int32_t)};
      if (node.kind == Kind::load)
        return emitter_.convert_words(node.type, DataType::i32, load_bits(node));
      if (node.kind == Kind::anchor) return anchor_bits(node);
      if (node.kind == Kind::bitcast) return value_of(node.args[0]);
      if (const auto quantized = as_quantized(region_, id))
        return emitter_.quantize(value_of(quantized->source), quantized->how);
      if (region_.nodes[node.args[0]].type == DataType::f32)
        return emitter_.convert_words(DataType::f32, DataType::i32, value_of(node.args[0]));
      const Local first = word_of(node.args[0]);
      if (node.kind == Kind::cast) return first;
      return emitter_.apply_to_words(node.fn, first, word_of(node.args.back()));
    });
  }

  Local apply(const Node& node, DataType type) {
    std::array<Local, 3> args;
    for (size_t i = 0; i < node.args.size(); ++i) args[i] = value_of(node.args[i]);
    const Node& last = region_.nodes[node.args.back()];
    if (node.fn == Fn::pow && last.kind == Kind::constant) {
      const double power = to_double(last.type, last.literal);
      if (power == 2) return emitter_.apply(Fn::mul, type, {args[0], args[0]});
      if (power == 3) {
        const Local square = emitter_.apply(Fn::mul, type, {args[0], args[0]});
        return emitter_.apply(Fn::mul, type, {square, args[0]});
      }
    }
    return emitter_.apply(node.fn, type, args);
  }

  Local reduce(const Node& node) {
    const Local totals = emitter_.begin_fold(node.fn, node.type, extent_of(false));
    in_reduced_loops(node.args, [&] {
      emitter_.fold(node.fn, node.type, value_of(node.args[0]), totals, extent_of(true));
    });
    return emitter_.end_fold(node.fn, node.type, totals);
  }

  // Computes whatever `id` needs that stays the same throughout the reduced loops.
  void hoist(int id, std::vector<bool>& seen) {
    if (seen[id]) return;
    seen[id] = true;
    const Node& node = region_.nodes[id];
    if (!node.per_element) return static_cast<void>(value_of(id));
    for_each_needed(node, [&](int needed) { hoist(needed, seen); });
  }

  void in_reduced_loops(const std::vector<int>& needed, const std::function<void()>& body) {
    if (resident_) return body();
    std::vector<bool> seen(region_.nodes.size());
    for (const int id : needed) hoist(id, seen);
    const Known outside = known_;
    const auto begin = static_cast<int>(instructions().size());
    instructions().push_back({.code = Code::begin_loop});
    body();
    instructions()[begin].last = static_cast<int>(instructions().size());
    instructions().push_back({.code = Code::end_loop, .first = begin});
    known_ = outside;
  }

  Local bits_to_store(int id, DataType type, Varies extent) {
    const Node& node = region_.nodes[id];
    const bool copies = node.kind == Kind::load && node.type == type && size_of(type) > 1;
    if (copies && !known_.nodes[id].exists() && varies_with(node.expression) == extent) {
      return load_bits(node);
    }
    if (const auto source = word_behind_byte(region_, id, type)) {
      return emitter_.convert_words(DataType::i32, DataType::u8,
                                    emitter_.spread(word_of(*source), extent));
    }
    if (type == DataType::i32 && has_word_form(region_, id))
      return emitter_.spread(word_of(id), extent);
    // The store rounds it as the cast would.
    if (node.type == type && is_float(type)) id = before_rounding_to_half(region_, id).value_or(id);
    Local value = value_of(id);
    if (!is_float(type) || held_type(node.type) != held_type(type)) {
      value = emitter_.convert(node.type, type, value);
    }
    return emitter_.encode(type, emitter_.spread(value, extent));
  }

  void store(const Store& store) {
    const Varies extent = extent_of(store.per_element);
    const Access access = access_to(store.operand, store.offset, {}, extent);
    const auto first_new = static_cast<int>(emitter_.program().initial.size());
    const Operand& operand = region_.operands[store.operand];
    const Local bits = bits_to_store(store.node, operand.type, extent);
    if (is_plain(access, extent) && bits.id >= first_new && bits.varies == extent) {
      Instruction& last = instructions().back();
      if ((last.code == Code::compute || last.code == Code::load) && last.result.id == bits.id) {
        (last.code == Code::load ? last.last : last.first) = add(access);
        return;
      }
    }
    instructions().push_back({.code = Code::store,
                              .result = {kNone, extent, bits.width},
                              .args = {bits},
                              .first = add(access)});
  }

  const Region& region_;
  TileAxes axes_;
  bool resident_;
  InstructionSet set_;
  Emitter emitter_;
  /// What has been computed where the next instruction will run.
  Known known_;
  std::vector<bool> visited_;
};

}  // namespace

TileProgram compile_tiles(const Region& region, TileAxes axes, bool resident, InstructionSet set) {
  return TileCompiler(region, axes, resident, set).run();
}

}  // namespace burnish::cpu
