// Compiled once for each of Highway's targets.
#include "cpu/simd/chains.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/chains.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

ChainRoutine find_chain() { return nullptr; }

#else

// A block is several groups of so many vectors. With six, it leaves few registers to spare.
constexpr int64_t kGroupVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr int64_t kGroupColumns = kGroupVectors * kLanes;

struct Position {
  int64_t row;
  int64_t column;
};

struct BlockShape {
  int64_t groups;
  /// How far its groups, and the vectors of a group, lie from one another in a tile.
  Position group;
  Position vector;
  int64_t rows = std::max<int64_t>(groups * group.row, 1);
  int64_t columns = std::max({groups * group.column, vector.column* kGroupVectors, kLanes});
};

constexpr std::array<BlockShape, 6> kBlockShapes{{
    {6, {0, kGroupColumns}, {0, kLanes}},
    {6, {1, 0}, {0, kLanes}},
    {6, {kGroupVectors, 0}, {1, 0}},
    {4, {0, kGroupColumns}, {0, kLanes}},
    {4, {1, 0}, {0, kLanes}},
    {4, {kGroupVectors, 0}, {1, 0}},
}};

/// A link, as blocks of one shape see it.
struct Cursor {
  const Link* link;
  /// In bytes.
  int64_t group;
  int64_t vector;
  Link::Op op;
  /// Whether one value, which is not NaN, stands for the whole operand.
  bool is_uniform;
  float value;
};

template <Link::Op kOp>
HWY_INLINE Floats combined(Floats x, Floats y) {
  using enum Link::Op;
  switch (kOp) {
    case add: return x + y;
    case sub: return x - y;
    case mul: return x * y;
    case div: return x / y;
    case min: return lesser(x, y);
    case max: return greater(x, y);
    case add_words: return as_floats(as_words(x) + as_words(y));
    case sub_words: return as_floats(as_words(x) - as_words(y));
    case mul_words: return as_floats(as_words(x) * as_words(y));
    default: return y;
  }
}

template <int64_t kGroups>
class Block {
 public:
  HWY_INLINE Block() {
    map([](Floats) HWY_ATTR { return splat(0.0F); });
  }

  HWY_INLINE void move_to(Position corner) { corner_ = corner; }

  HWY_INLINE void follow(const Cursor& at) {
    using Op = Link::Op;
    switch (at.op) {
      case Op::none: return;
      case Op::load: return combine<Op::load>(at);
      case Op::load_i8:
        return each(
            at, [](Floats& x, char* from) HWY_ATTR { x = as_floats(load_bytes<int8_t>(from)); });
      case Op::load_u8:
        return each(
            at, [](Floats& x, char* from) HWY_ATTR { x = as_floats(load_bytes<uint8_t>(from)); });
      case Op::store:
        return each(at,
                    [](Floats x, char* to) HWY_ATTR { store(x, reinterpret_cast<float*>(to)); });
      case Op::store_u8:
        return each(at, [](Floats x, char* to) HWY_ATTR { store_bytes(as_words(x), to); });
      case Op::add: return combine<Op::add>(at);
      case Op::sub: return combine<Op::sub>(at);
      case Op::mul: return combine<Op::mul>(at);
      case Op::div: return combine<Op::div>(at);
      case Op::min: return bound<Op::min>(at);
      case Op::max: return bound<Op::max>(at);
      case Op::neg: return map([](Floats x) HWY_ATTR { return hn::Neg(x); });
      case Op::abs: return map([](Floats x) HWY_ATTR { return hn::Abs(x); });
      case Op::round: return map([](Floats x) HWY_ATTR { return hn::Round(x); });
      case Op::add_words: return combine<Op::add_words>(at);
      case Op::sub_words: return combine<Op::sub_words>(at);
      case Op::mul_words: return combine<Op::mul_words>(at);
      case Op::float_from_word:
        return map([](Floats x) HWY_ATTR { return hn::ConvertTo(Tag<float>(), as_words(x)); });
      case Op::word_from_float:
        return map([](Floats x) HWY_ATTR {
          return as_floats(hn::ConvertTo(Tag<int32_t>(), hn::IfThenElseZero(hn::Eq(x, x), x)));
        });
      case Op::quantize: return quantize(*at.link->quantization);
    }
  }

 private:
  template <class Work>
  HWY_INLINE void each(const Cursor& at, const Work& work) {
    const Link& link = *at.link;
    char* start = link.operand + (corner_.row * link.pitch) + (corner_.column * link.width);
    int64_t step = at.vector;
    const int64_t group_step = at.group;
    BURNISH_UNROLL
    for (int64_t group = 0; group < kGroups; ++group, start += group_step) {
      // Or else the compiler finds all addresses before the switch, and has to spill them.
      asm volatile("" : "+r"(start), "+r"(step));
      BURNISH_UNROLL
      for (int64_t i = 0; i < kGroupVectors; ++i) work(values_[group][i], start + (i * step));
    }
  }

  template <class Function>
  HWY_INLINE void map(const Function& function) {
    BURNISH_UNROLL
    for (auto& group : values_) {
      BURNISH_UNROLL
      for (Floats& x : group) x = function(x);
    }
  }

  template <Link::Op kOp>
  HWY_INLINE void combine(const Cursor& at) {
    if (at.is_uniform) {
      const Floats y = splat(at.value);
      return map([y](Floats x) HWY_ATTR { return combined<kOp>(x, y); });
    }
    if (at.link->width == 0) {
      return each(at, [](Floats& x, char* from) HWY_ATTR {
        x = combined<kOp>(x, splat(*reinterpret_cast<float*>(from)));
      });
    }
    each(at, [](Floats& x, char* from)
                 HWY_ATTR { x = combined<kOp>(x, load(reinterpret_cast<float*>(from))); });
  }

  // A single limit, as ReLU has, takes half the work.
  template <Link::Op kOp>
  HWY_INLINE void bound(const Cursor& at) {
    if (!at.is_uniform) return combine<kOp>(at);
    map([y = splat(at.value)](Floats x) HWY_ATTR {
      return hn::IfThenElse(kOp == Link::Op::min ? hn::Ge(x, y) : hn::Le(x, y), y, x);
    });
  }

  HWY_INLINE void quantize(Quantization how) {
#if HWY_ARCH_X86
    // Here a maximum turns NaN into the lower bound, which for unsigned data is right.
    if (how.low == static_cast<float>(-how.zero) && how.low <= how.high) {
      return map([how](Floats x) HWY_ATTR {
        const Floats within = hn::Min(hn::Max(x, splat(how.low)), splat(how.high));
        return as_floats(as_words(within + splat(Quantization::kRounder)) + splat(how.shift()));
      });
    }
#endif
    map([how](Floats x) HWY_ATTR {
      const Floats within = hn::Min(hn::Max(x, splat(how.low)), splat(how.high));
      const Words whole = as_words(within + splat(Quantization::kRounder)) + splat(how.shift());
      return hn::IfThenElseZero(hn::Eq(x, x), as_floats(whole));
    });
  }

  std::array<std::array<Floats, kGroupVectors>, kGroups> values_;
  Position corner_{};
};

// The last block along each axis overlaps the one before it.
template <int64_t kGroups>
HWY_NOINLINE void run_blocks(std::span<const Cursor> cursors, Position size, Position step) {
  Block<kGroups> block;
  for (int64_t row = 0; row < size.row; row += step.row) {
    for (int64_t column = 0; column < size.column; column += step.column) {
      block.move_to(
          {std::min(row, size.row - step.row), std::min(column, size.column - step.column)});
      for (const Cursor& cursor : cursors) block.follow(cursor);
    }
  }
}

HWY_INLINE const BlockShape* cheapest_shape(int64_t rows, int64_t columns) {
  const BlockShape* best = nullptr;
  int64_t least = 0;
  BURNISH_UNROLL
  for (const BlockShape& shape : kBlockShapes) {
    if (rows < shape.rows || columns < shape.columns) continue;
    // Finding a link's code takes about as long as two groups do.
    const int64_t cost = (((rows - 1) / shape.rows) + 1) * (((columns - 1) / shape.columns) + 1) *
                         (shape.groups + 2);
    if (best == nullptr || cost < least) {
      best = &shape;
      least = cost;
    }
  }
  return best;
}

bool run_chain(std::span<const Link> links, int64_t rows, int64_t columns) {
  const BlockShape* const shape = cheapest_shape(rows, columns);
  if (shape == nullptr) return false;
  std::array<Cursor, kMostLinks> cursors;
  for (size_t i = 0; i < links.size(); ++i) {
    const Link& link = links[i];
    const auto bytes = [&](Position step) {
      return (step.row * link.pitch) + (step.column * link.width);
    };
    const bool is_single = link.operand != nullptr && link.width == 0 && link.pitch == 0;
    const float value = is_single ? *reinterpret_cast<const float*>(link.operand) : NAN;
    cursors[i] = {&link,   bytes(shape->group), bytes(shape->vector),
                  link.op, !std::isnan(value),  value};
  }
  (shape->groups == 6 ? run_blocks<6> : run_blocks<4>)({cursors.data(), links.size()},
                                                       {rows, columns},
                                                       {shape->rows, shape->columns});
  return true;
}

ChainRoutine find_chain() { return run_chain; }

#endif

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

ChainRoutine chain_routine(InstructionSet set) { return BURNISH_DISPATCH(set, find_chain)(); }

}  // namespace burnish::cpu
#endif
