// Products by packed weights against the reference, with each instruction set.
#include <gtest/gtest.h>

#include <cmath>

#include "cpu/kernels.h"
#include "cpu/tile/kernel.h"
#include "cpu_regions.h"

namespace burnish::cpu {
namespace {

Region random_packed_product(const PackedMatMul& op, const Size& rows, Dice& dice) {
  using enum DataType;
  const int64_t block = dice.pick<int64_t>({16, 32, 32, 96});
  const int64_t blocks = dice.between(1, 3) * (block == 16 ? 2 : 1);
  const int64_t columns = dice.pick<int64_t>({1, 16, 33, 70, 200});
  Region region{.outer = {rows, columns}};
  const auto weights = [&](DataType type, const Size& length) {
    const Shape shape{columns, length};
    return View{add_operand(region, type, element_count(shape), true), type, shape,
                row_major_offset(shape)};
  };
  Anchor anchor{op,
                {scattered_view(region, dice.one_in(4) ? f16 : f32, {rows, blocks * block}, dice),
                 weights(u8, blocks * block / op.codes_per_byte()),
                 weights(dice.pick<DataType>({f32, f16, bf16}), blocks)}};
  if (dice.one_in(2)) anchor.inputs.push_back(weights(dice.pick<DataType>({u8, f32}), blocks));
  region.anchor = anchor;
  RegionBuilder builder(region);
  const int bias =
      builder.load(add_operand(region, f32, columns, true), region.index_variables()[1]);
  const int sums = builder.add({.kind = Node::Kind::anchor});
  add_result(region, builder.apply(Fn::add, {sums, bias}), f32);
  return region;
}

void check_packed_products(bool coarse) {
  Dice dice(coarse ? 71 : 72);
  for (const InstructionSet set : instruction_sets()) {
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 13, 101}) {
      for (const int64_t bits : {4, 8}) {
        const Region region =
            random_packed_product({bits, coarse}, Size::symbol(0, {0, 200}, 9), dice);
        const std::vector<View>& inputs = anchor_of(region).inputs;
        // Tame values have exact sums. Rounded to 8 bits, each is off by up to 1 in 254.
        const double largest_weight = bits == 4 && inputs.size() == 3 ? 8 : 255;
        const double error = largest_weight * std::sqrt(inputs[0].dim(1).opt()) / 127;
        expect_as_reference(region, *make_packed_kernel(region, set), dice,
                            {.symbols = {rows}, .absolute = coarse ? error : 0});
      }
    }
  }
}

TEST(CpuPacked, MultipliesExactly) { check_packed_products(false); }
TEST(CpuPacked, MultipliesRoundedData) { check_packed_products(true); }

TEST(CpuPacked, HasALoopNestThatAgrees) {
  Dice dice(73);
  for (int i = 0; i < 12; ++i) {
    const Region region = random_packed_product({i % 2 == 0 ? 4 : 8}, 3, dice);
    expect_as_reference(region, *make_tile_kernel(expand_anchor(region), host_instruction_set()),
                        dice, {});
  }
}

}  // namespace
}  // namespace burnish::cpu
