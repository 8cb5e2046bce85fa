// The generic tactic against the reference.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "backend/pieces.h"
#include "cpu/kernels.h"
#include "cpu/simd/moves.h"
#include "cpu/tile/kernel.h"
#include "cpu_regions.h"

namespace burnish::cpu {
namespace {

using Kind = Node::Kind;

int load_new(Region& region, RegionBuilder& builder, DataType type) {
  return builder.load(add_operand(region, type, region.outer[0]), region.index_variables()[0]);
}

void expect_on_all_sets(const Region& region, const Comparison& how) {
  for (const InstructionSet set : instruction_sets()) {
    SCOPED_TRACE(name_of(set));
    Dice dice(1);
    expect_as_reference(region, *make_tile_kernel(region, set), dice, how);
  }
}

TEST(CpuTiles, ComputeEveryFunctionOfEveryType) {
  for (const DataType type : all_types()) {
    for (int number = 0; number <= static_cast<int>(Fn::select); ++number) {
      const auto fn = static_cast<Fn>(number);
      if (!accepts(fn, type)) continue;
      Region region{.outer = {203}};
      RegionBuilder builder(region);
      std::vector<int> args;
      for (int i = 0; i < arity(fn); ++i) {
        const bool condition = fn == Fn::select && i == 0;
        args.push_back(load_new(region, builder, condition ? DataType::boolean : type));
      }
      const int result = builder.apply(fn, args);
      add_result(region, result, region.nodes[result].type);
      const bool rounded = has_property(fn, kTranscendental);
      expect_on_all_sets(region, {Values::wild, {}, rounded ? 5e-7 : 0, rounded ? 3e-45 : 0});
    }
  }
}

TEST(CpuTiles, DivideLargeIntegersExactly) {
  for (const int64_t divisor : {int64_t{1}, int64_t{3}, (int64_t{1} << 26) + 1}) {
    for (const int bits : {30, 51, 52, 53, 62}) {
      Region region{.outer = {64}};
      RegionBuilder builder(region);
      const Size near_multiple =
          region.index_variables()[0] + (((int64_t{1} << bits) / divisor * divisor) - 60);
      const int x = builder.index(near_multiple);
      const int by = builder.constant(DataType::i64, {.i = divisor});
      for (const Fn fn : {Fn::div, Fn::rem})
        add_result(region, builder.apply(fn, {x, by}), DataType::i64);
      expect_on_all_sets(region, {});
    }
  }
}

TEST(CpuTiles, CutAConcatenationIntoPlainCopies) {
  const Size past = Size::symbol(0, {0, 900}, 0);
  Region region{.outer = {8, past + 3, 16}};
  RegionBuilder builder(region);
  const Index i = region.index_variables();
  const int first = builder.load(add_operand(region, DataType::f32, past * 128),
                                 (i[0] * past + i[1]) * 16 + i[2], {past - 1 - i[1]});
  const int second = builder.load(add_operand(region, DataType::f32, 384),
                                  (i[0] * 3 + i[1] - past) * 16 + i[2], {i[1] - past});
  const int beyond =
      builder.add({.kind = Kind::within, .type = DataType::boolean, .guards = {i[1] - past}});
  add_result(region, builder.apply(Fn::select, {beyond, second, first}), DataType::f32);
  const std::vector<Region> pieces = cut_at_guards(region);
  ASSERT_EQ(pieces.size(), 2U);
  for (const Region& piece : pieces)
    EXPECT_EQ(piece.nodes[piece.stores[0].node].kind, Kind::load) << piece.str();
  for (const int64_t length : {0, 1, 100}) expect_on_all_sets(region, {Values::tame, {length}});
}

TEST(CpuTiles, FollowTheSizesOfEachRun) {
  const Size rows = Size::symbol(0, {0, kUnbounded}, 1);
  const Size length = Size::symbol(1, {0, kUnbounded}, 1);
  Region region{.outer = {rows}, .reduced = {length}};
  RegionBuilder builder(region);
  const Index i = region.index_variables();
  const int x =
      builder.load(add_operand(region, DataType::f32, rows * length), i[0] * length + i[1]);
  add_result(region, builder.reduce(Fn::max, x), DataType::f32);
  EXPECT_EQ(TilingCosts(region).choose(Dims{500, 2}).axes.column, 0);
  EXPECT_EQ(TilingCosts(region).choose(Dims{2, 500}).axes.column, 1);

  const auto kernel = make_tile_kernel(region, host_instruction_set());
  Dice dice(1);
  for (const Dims& sizes : {Dims{500, 2}, Dims{2, 500}, Dims{1, 1}, Dims{2, 20000}, Dims{500, 2}})
    expect_as_reference(region, *kernel, dice, {Values::tame, sizes});
}

TEST(CpuTiles, ConvertBetweenAllTypes) {
  for (const DataType from : all_types()) {
    Region region{.outer = {301}};
    RegionBuilder builder(region);
    const int x = load_new(region, builder, from);
    for (const DataType to : all_types()) {
      add_result(region, x, to);
      add_result(region, builder.cast(x, to), compute_type(to));
      const bool same_width = bit_width(from) == bit_width(to) && bit_width(to) >= 8;
      if (same_width && is_integer(from) && to != DataType::boolean) {
        add_result(region, builder.add({.kind = Kind::bitcast, .type = to, .args = {x}}), to);
      }
    }
    expect_on_all_sets(region, {Values::wild});
  }
}

TEST(CpuTiles, ReduceEveryTypeAlongEitherAxis) {
  for (const DataType type : all_types()) {
    for (const Fn fn : {Fn::add, Fn::mul, Fn::min, Fn::max}) {
      if (!accepts(fn, type)) continue;
      const bool inexact = is_float(type) && (fn == Fn::add || fn == Fn::mul);
      for (const int64_t depth : {0, 5, 83}) {
        Region region{.outer = {19}, .reduced = {depth}};
        RegionBuilder builder(region);
        const Index index = region.index_variables();
        const int x = add_operand(region, type, 19 * depth);
        const int total = builder.reduce(fn, builder.load(x, index[0] * depth + index[1]));
        add_result(region, total, compute_type(type));
        Dice dice(2);
        for (const InstructionSet set : instruction_sets()) {
          for (const size_t choice : {0, 1}) {
            expect_as_reference(region, *make_tile_kernel(region, set, choice), dice,
                                {inexact ? Values::tame : Values::wild, {}, inexact ? 1e-6 : 0});
          }
        }
      }
    }
  }
}

/// Any of what chains do, with operands that vary in each way.
class RandomChain {
 public:
  explicit RandomChain(Dice& dice) : dice_(dice) {
    region.outer = {dice.pick<int64_t>({1, 3, 4, 19, 50}),
                    dice.pick<int64_t>({8, 16, 40, 64, 300})};
    std::vector<int> values{operand(DataType::f32)};
    for (int64_t i = dice.pick<int64_t>({2, 6, 30}); i > 0; --i) {
      values.push_back(
          step(values.back(), dice.one_in(3) ? dice.pick(values) : operand(DataType::f32)));
      if (i == 1 || dice.one_in(6)) add_result(region, values.back(), DataType::f32);
    }
  }

  Region region;

 private:
  int number(double value) { return builder_.constant(DataType::f32, {.f = value}); }

  int operand(DataType type) {
    const Index index = region.index_variables();
    const Size pitch = region.outer[1] + dice_.between(0, 1);
    const auto offset = dice_.pick<Size>({0, index[0], index[1], index[0] * pitch + index[1]});
    return builder_.load(add_operand(region, type, region.outer[0] * pitch), offset);
  }

  int quantized(int x) {
    const auto type = dice_.pick<DataType>({DataType::i8, DataType::u8});
    if (!dice_.one_in(4)) x = builder_.apply(Fn::round, {x});
    const int zero = dice_.one_in(3) ? builder_.cast(operand(type), DataType::f32)
                                     : number(dice_.pick<double>({0, 3, -128, 0.5}));
    x = builder_.apply(Fn::max, {builder_.apply(Fn::add, {x, zero}), number(lowest_of(type))});
    const int bytes = builder_.cast(builder_.apply(Fn::min, {x, number(highest_of(type))}), type);
    if (dice_.one_in(2)) add_result(region, bytes, type);
    const auto fn = dice_.pick<Fn>({Fn::add, Fn::sub, Fn::mul, Fn::bit_xor});
    const int words = builder_.apply(fn, {builder_.cast(bytes, DataType::i32),
                                          builder_.cast(operand(DataType::i8), DataType::i32)});
    if (dice_.one_in(4)) add_result(region, words, DataType::i32);
    return builder_.cast(words, DataType::f32);
  }

  int step(int x, int other) {
    if (dice_.one_in(4)) return quantized(x);
    if (dice_.one_in(5))
      return builder_.apply(dice_.pick<Fn>({Fn::neg, Fn::abs, Fn::round, Fn::floor}), {x});
    if (dice_.one_in(3)) std::swap(x, other);
    return builder_.apply(dice_.pick<Fn>({Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::min, Fn::max}),
                          {x, other});
  }

  Dice& dice_;
  RegionBuilder builder_{region};
};

TEST(CpuTiles, ChainOperationsExactly) {
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const RandomChain random(dice);
    expect_as_reference(random.region,
                        *make_tile_kernel(random.region, dice.pick(instruction_sets())), dice,
                        {Values::wild});
  }
}

template <class T>
void expect_moves(const Moves& routines, Dice& dice) {
  const std::vector<int64_t> sizes{1, 2, 3, 4, 7, 16, 37};
  const int64_t rows = dice.pick(sizes);
  const int64_t columns = dice.pick(sizes);
  const int64_t pitch = columns + dice.between(0, 1);
  std::vector<T> from(rows * pitch);
  std::iota(from.begin(), from.end(), 1);
  std::vector<int64_t> offsets(columns);
  const int64_t spread = dice.pick<int64_t>({0, 2, 30});
  for (int64_t i = 0; i < columns; ++i) offsets[i] = ((i / 2) + dice.between(0, spread)) % columns;
  std::vector<T> transposed(rows * columns);
  std::vector<T> gathered(rows * columns);
  routines.transpose(from.data(), pitch, rows, columns, transposed.data(), rows);
  std::vector<int64_t> starts(rows);
  for (int64_t& start : starts) start = dice.between(0, rows - 1) * pitch;
  routines.gather(from.data(), starts.data(), offsets.data(), rows, columns, gathered.data(),
                  columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) {
      ASSERT_EQ(transposed[(i * rows) + row], from[(row * pitch) + i]) << rows << " by " << columns;
      ASSERT_EQ(gathered[(row * columns) + i], from[starts[row] + offsets[i]]);
    }
  }
}

TEST(CpuTiles, TransposeAndGatherOnEverySet) {
  Dice dice(1);
  for (const InstructionSet set : instruction_sets()) {
    for (int round = 0; round < 300 && !HasFailure(); ++round) {
      expect_moves<uint8_t>(moves(set, 1), dice);
      expect_moves<uint32_t>(moves(set, 4), dice);
    }
  }
}

/// Regions of exact arithmetic over every kind of access.
class RandomRegion {
 public:
  explicit RandomRegion(Dice& dice) : dice_(dice) {
    int64_t room = dice.one_in(5) ? 20000 : 1500;
    for (int64_t i = dice.between(0, 2); i > 0; --i) region.reduced.push_back(extent(room, 0));
    for (int64_t i = dice.between(0, 3); i > 0; --i) region.outer.push_back(extent(room, 1));
    loops_ = region.index_variables();
    int value = expression(2);
    for (int64_t i = region.reduced.empty() ? 0 : dice.between(1, 2); i > 0; --i) {
      const int total = builder_.reduce(dice.pick<Fn>({Fn::add, Fn::min, Fn::max}), value);
      store(total, false);
      // Bounded, so that the next sum is exact too.
      const int sign = builder_.cast(builder_.apply(Fn::less, {total, value}), DataType::f32);
      value = builder_.apply(Fn::add, {value, sign});
    }
    if (region.reduced.empty() || dice.one_in(2)) store(value, !region.reduced.empty());
  }

  Region region;
  std::vector<int64_t> symbols;

 private:
  Size extent(int64_t& room, int64_t least) {
    const int64_t wanted =
        dice_.pick<int64_t>({least, 1, 2, 3, 4, 6, 16, 17, 64, 131, 2100, 17000});
    const int64_t size = std::min(wanted, room);
    room /= std::max<int64_t>(size, 1);
    if (!dice_.one_in(3)) return size;
    symbols.push_back(size);
    return Size::symbol(static_cast<int>(symbols.size()) - 1, {least, 20000}, dice_.between(1, 99));
  }

  std::vector<Size> guards() {
    std::vector<Size> result;
    while (!loops_.empty() && dice_.one_in(3)) {
      const Size position = dice_.pick(loops_) + (dice_.one_in(3) ? dice_.pick(loops_) : 0);
      result.push_back(dice_.pick<Size>(
          {position - 1, Size(4) - position, position * 2 - 70, floor_mod(position, 3) - 1}));
    }
    return result;
  }

  int load(DataType type, bool gathers) {
    Index index;
    Shape shape;
    const std::vector<Size> inside = guards();
    for (size_t loop = 0; loop < loops_.size(); ++loop) {
      const size_t outer = region.outer.size();
      const Size& size = loop < outer ? region.outer[loop] : region.reduced[loop - outer];
      const Size& at = loops_[loop];
      switch (dice_.between(0, 9)) {
        case 0:
        case 1: continue;
        case 2: index.push_back(size - 1 - at); break;
        case 3: index.push_back(floor_div(at, 2)); break;
        case 4: index.push_back(floor_mod(at + dice_.pick(loops_), maximum(size, 1))); break;
        case 5: index.push_back(gathers ? subscript(size, inside) : at); break;
        default: index.push_back(at);
      }
      shape.push_back(size + 1);
    }
    const View view = scattered_view(region, type, shape, dice_);
    return builder_.load(view.operand, view.at(index), inside);
  }

  Size subscript(const Size& size, const std::vector<Size>& inside) {
    const int position = builder_.apply(Fn::abs, {load(DataType::i64, false)});
    const int id = builder_.add({.kind = Kind::subscript,
                                 .type = DataType::i64,
                                 .args = {position},
                                 .expression = size + 1,
                                 .guards = inside});
    return Size::variable(AtomKind::subscript, id, size + 1);
  }

  int expression(int depth) {
    using enum DataType;
    if (depth == 0 || dice_.one_in(5)) {
      if (dice_.one_in(8)) return builder_.constant(f32, {.f = 0.5});
      if (dice_.one_in(8) && !loops_.empty()) {
        return builder_.cast(builder_.index(floor_mod(dice_.pick(loops_) * 3 - 2, 5)), f32);
      }
      return builder_.cast(load(dice_.pick<DataType>({f32, f32, f32, f16, i8, i64}), true), f32);
    }
    const int a = expression(depth - 1);
    const int b = expression(depth - 1);
    if (!dice_.one_in(4)) {
      return builder_.apply(dice_.pick<Fn>({Fn::add, Fn::sub, Fn::mul, Fn::max}), {a, b});
    }
    const int condition =
        dice_.one_in(2) ? load(boolean, false)
                        : builder_.add({.kind = Kind::within, .type = boolean, .guards = guards()});
    return builder_.apply(Fn::select, {condition, a, b});
  }

  void store(int node, bool per_element) {
    Shape shape = region.outer;
    if (per_element) shape.insert(shape.end(), region.reduced.begin(), region.reduced.end());
    Index index(loops_.begin(), loops_.begin() + std::ssize(shape));
    if (!shape.empty() && dice_.one_in(4)) {
      const Size last = index.back();
      shape.back() = ceil_div(shape.back(), 4);
      index.back() = floor_div(last, 4);
      shape.emplace_back(4);
      index.push_back(floor_mod(last, 4));
    }
    const DataType type = dice_.one_in(4) ? DataType::f64 : DataType::f32;
    const View view = scattered_view(region, type, shape, dice_);
    region.operands[view.operand].written = true;
    region.stores.push_back({node, view.operand, view.at(index), per_element});
  }

  Dice& dice_;
  RegionBuilder builder_{region};
  Index loops_;
};

TEST(CpuTiles, RunRandomRegionsInAnyTiling) {
  for (int seed = 0; seed < 600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const RandomRegion random(dice);
    for (const int64_t choice : {int64_t{0}, dice.between(1, 40)}) {
      const auto kernel = make_tile_kernel(random.region, dice.pick(instruction_sets()), choice);
      expect_as_reference(random.region, *kernel, dice, {Values::tame, random.symbols, 1e-6});
    }
  }
}

void expect_anchor(Region& region, Anchor anchor, Dice& dice, const Comparison& how) {
  const DataType type = anchor.result_type;
  region.anchor = std::move(anchor);
  add_result(region, RegionBuilder(region).add({.kind = Kind::anchor, .type = type}), type);
  expect_as_reference(region, *make_ordered_kernel(region, host_instruction_set()), dice, how);
}

TEST(CpuOrdered, SortsAndSelectsStably) {
  Dice dice(3);
  for (int round = 0; round < 150; ++round) {
    const DataType type = dice.one_in(2) ? DataType::f32 : dice.pick(all_types());
    const int64_t length = dice.pick<int64_t>({1, 7, 64, 300, 1500});
    const int64_t count = std::min(length, dice.pick<int64_t>({1, 8, 100, length}));
    Region region{.outer = {2, count}};
    const View x = scattered_view(region, type, {2, length}, dice);
    expect_anchor(region, {ArgSort{count, dice.one_in(2)}, {x}, DataType::i64}, dice,
                  {dice.one_in(2) ? Values::wild : Values::tame});
  }
}

TEST(CpuOrdered, Scans) {
  Dice dice(4);
  for (const DataType type : all_types()) {
    for (const Fn fn : {Fn::add, Fn::mul}) {
      if (!accepts(fn, type)) continue;
      Region region{.outer = {3, 2, 21}};
      const View x = scattered_view(region, type, region.outer, dice);
      expect_anchor(region, {Scan{fn}, {x}, type}, dice,
                    {dice.one_in(2) ? Values::wild : Values::tame});
    }
  }
}

TEST(CpuOrdered, ScattersInOrderAndReportsBadIndices) {
  Dice dice(5);
  for (int round = 0; round < 200; ++round) {
    const auto type = dice.pick<DataType>({DataType::f32, DataType::f16, DataType::u8});
    const auto from = dice.pick<Axes>({{kIndexed, 1, 2}, {0, kIndexed, 2}, {1, 0, kIndexed}});
    Region region{.outer = {5, 6, 7}};
    const Shape updated{dice.between(0, 2), 2, dice.between(1, 7)};
    Anchor anchor{Scatter{from, dice.pick<Fn>({Fn::select, Fn::add, Fn::mul, Fn::max})}, {}, type};
    anchor.inputs = {scattered_view(region, type, region.outer, dice),
                     scattered_view(region, type, updated, dice)};
    // Made-up indices may be negative; when they are few, some rounds have none that is.
    const Size place = floor_mod(variables(AtomKind::axis, updated)[1], 2);
    anchor.inputs.push_back({add_operand(region, DataType::i64, 2), DataType::i64, updated, place});
    expect_anchor(region, anchor, dice, {});
  }
}

}  // namespace
}  // namespace burnish::cpu
