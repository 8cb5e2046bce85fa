// Compiled once for each of Highway's targets.
#include "cpu/simd/chains.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/chains.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

ChainRoutine find_chain() { return nullptr; }

#else

// A block is so many groups of vectors, and takes half of the registers.
constexpr int64_t kGroups = 4;
constexpr int64_t kGroupVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;

using Words = Vector<int32_t>;

HWY_INLINE Words as_words(Floats x) { return hn::BitCast(Tag<int32_t>(), x); }
HWY_INLINE Floats as_floats(Words x) { return hn::BitCast(Tag<float>(), x); }

/// How far a block's groups, and the vectors of a group, lie from one another in a tile.
struct BlockShape {
  struct Step {
    int64_t rows;
    int64_t columns;
  };
  Step group;
  Step vector;

  int64_t rows() const { return std::max<int64_t>(kGroups * group.rows, 1); }
  int64_t columns() const {
    return std::max({kGroups * group.columns, kGroupVectors * vector.columns, kLanes});
  }
};

constexpr std::array<BlockShape, 3> kBlockShapes{{
    {{0, kGroupVectors* kLanes}, {0, kLanes}},
    {{1, 0}, {0, kLanes}},
    {{kGroupVectors, 0}, {1, 0}},
}};

/// Where a block lies in an operand. All are in bytes.
struct Cursor {
  char* corner;
  int64_t group;
  int64_t vector;
};

template <class Byte>
HWY_INLINE Floats load_bytes(const char* from) {
  const auto bytes =
      hn::LoadU(hn::Rebind<Byte, Tag<float> >(), reinterpret_cast<const Byte*>(from));
  return as_floats(hn::PromoteTo(Tag<int32_t>(), bytes));
}

HWY_INLINE void store_bytes(Floats words, char* to) {
#if HWY_TARGET == HWY_AVX3
  // Highway takes several shuffles for this.
  _mm512_mask_cvtepi32_storeu_epi8(to, 0xFFFF, as_words(words).raw);
#else
  const hn::Rebind<uint8_t, Tag<float> > tag;
  hn::StoreU(hn::TruncateTo(tag, hn::BitCast(Tag<uint32_t>(), words)), tag,
             reinterpret_cast<uint8_t*>(to));
#endif
}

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

HWY_INLINE bool is_uniform(const Link& link) { return (link.width | link.pitch) == 0; }

class Block {
 public:
  HWY_INLINE Block() {
    map([](Floats) HWY_ATTR { return splat(0.0F); });
  }

  HWY_INLINE void follow(const Link& link, Cursor at) {
    using Op = Link::Op;
    switch (link.op) {
      case Op::none: return;
      case Op::load: return combine<Op::load>(link, at);
      case Op::load_i8:
        return each(at, [](Floats& x, char* from) HWY_ATTR { x = load_bytes<int8_t>(from); });
      case Op::load_u8:
        return each(at, [](Floats& x, char* from) HWY_ATTR { x = load_bytes<uint8_t>(from); });
      case Op::store:
        return each(at,
                    [](Floats x, char* to) HWY_ATTR { store(x, reinterpret_cast<float*>(to)); });
      case Op::store_u8: return each(at, [](Floats x, char* to) HWY_ATTR { store_bytes(x, to); });
      case Op::add: return combine<Op::add>(link, at);
      case Op::sub: return combine<Op::sub>(link, at);
      case Op::mul: return combine<Op::mul>(link, at);
      case Op::div: return combine<Op::div>(link, at);
      case Op::min: return bound<Op::min>(link, at);
      case Op::max: return bound<Op::max>(link, at);
      case Op::neg: return map([](Floats x) HWY_ATTR { return hn::Neg(x); });
      case Op::abs: return map([](Floats x) HWY_ATTR { return hn::Abs(x); });
      case Op::round: return map([](Floats x) HWY_ATTR { return hn::Round(x); });
      case Op::add_words: return combine<Op::add_words>(link, at);
      case Op::sub_words: return combine<Op::sub_words>(link, at);
      case Op::mul_words: return combine<Op::mul_words>(link, at);
      case Op::float_from_word:
        return map([](Floats x) HWY_ATTR { return hn::ConvertTo(Tag<float>(), as_words(x)); });
      case Op::word_from_float:
        return map([](Floats x) HWY_ATTR {
          return as_floats(hn::ConvertTo(Tag<int32_t>(), hn::IfThenElseZero(hn::Eq(x, x), x)));
        });
      case Op::quantize: return quantize(*link.quantization);
    }
  }

 private:
  template <class Work>
  HWY_INLINE void each(Cursor at, const Work& work) {
    BURNISH_UNROLL
    for (int64_t group = 0; group < kGroups; ++group, at.corner += at.group) {
      // Or else the compiler finds all addresses before the switch, and has to spill them.
      asm volatile("" : "+r"(at.corner), "+r"(at.vector));
      BURNISH_UNROLL
      for (int64_t i = 0; i < kGroupVectors; ++i)
        work(values_[group][i], at.corner + (i * at.vector));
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
  HWY_INLINE void combine(const Link& link, Cursor at) {
    if (is_uniform(link)) {
      const Floats y = splat(*reinterpret_cast<float*>(link.operand));
      return map([y](Floats x) HWY_ATTR { return combined<kOp>(x, y); });
    }
    if (link.width == 0) {
      return each(at, [](Floats& x, char* from) HWY_ATTR {
        x = combined<kOp>(x, splat(*reinterpret_cast<float*>(from)));
      });
    }
    each(at, [](Floats& x, char* from)
                 HWY_ATTR { x = combined<kOp>(x, load(reinterpret_cast<float*>(from))); });
  }

  // One limit that is not NaN, as ReLU has, takes half the work.
  template <Link::Op kOp>
  HWY_INLINE void bound(const Link& link, Cursor at) {
    const float limit = *reinterpret_cast<float*>(at.corner);
    if (!is_uniform(link) || std::isnan(limit)) return combine<kOp>(link, at);
    map([limit](Floats x) HWY_ATTR {
      const Floats y = splat(limit);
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
};

// The last block along each axis overlaps the one before it.
bool run_chain(std::span<const Link> links, int64_t rows, int64_t columns) {
  const BlockShape* best = nullptr;
  int64_t fewest = 0;
  BURNISH_UNROLL
  for (const BlockShape& shape : kBlockShapes) {
    if (rows < shape.rows() || columns < shape.columns()) continue;
    const int64_t blocks =
        (((rows - 1) / shape.rows()) + 1) * (((columns - 1) / shape.columns()) + 1);
    if (best == nullptr || blocks < fewest) {
      best = &shape;
      fewest = blocks;
    }
  }
  if (best == nullptr) return false;
  std::array<Cursor, kMostLinks> cursors;
  for (size_t i = 0; i < links.size(); ++i) {
    const auto bytes = [&](BlockShape::Step step) {
      return (step.rows * links[i].pitch) + (step.columns * links[i].width);
    };
    cursors[i] = {links[i].operand, bytes(best->group), bytes(best->vector)};
  }
  Block block;
  const int64_t height = best->rows();
  const int64_t width = best->columns();
  for (int64_t down = 0; down < rows; down += height) {
    const int64_t row = std::min(down, rows - height);
    for (int64_t across = 0; across < columns; across += width) {
      const int64_t column = std::min(across, columns - width);
      for (size_t i = 0; i < links.size(); ++i) {
        Cursor at = cursors[i];
        at.corner += (row * links[i].pitch) + (column * links[i].width);
        block.follow(links[i], at);
      }
    }
  }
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
