// What the back ends ask of a region whose anchor only has its result stored.
#pragma once

#include "backend/regions.h"

namespace burnish {

inline View result_of(const Region& region) {
  const Store& store = region.stores.at(0);
  return {store.operand, region.operands[store.operand].type, region.outer,
          store.offset.substitute(AtomKind::index, variables(AtomKind::axis, region.outer))};
}

/// The operand of a scatter's data, if the result may lie in its place.
inline std::optional<int> overwritable_data(const Region& region) {
  const std::vector<View>& inputs = anchor_of(region).inputs;
  const View& data = inputs[0];
  const View result = result_of(region);
  const bool suits =
      data.type == result.type && data.offset == result.offset &&
      region.operands[data.operand].elements == region.operands[result.operand].elements &&
      std::ranges::count(inputs, data.operand, &View::operand) == 1;
  return suits ? std::optional(data.operand) : std::nullopt;
}

}  // namespace burnish
