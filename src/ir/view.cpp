#include "ir/view.h"

#include "ir/builder.h"

namespace burnish {
namespace {

// Axes that a reshape leaves alone keep their index as it is. Only runs of axes that are merged
// or split go through an offset, which keeps the expressions simple.
Index reshape_index(const Index& index, std::span<const Size> from, std::span<const Size> to) {
  Index result;
  size_t done = 0;
  const auto convert = [&](size_t from_end, size_t to_end) {
    const Size offset = linearize(std::span(index).subspan(done, from_end - done),
                                  from.subspan(done, from_end - done));
    const Index part = delinearize(offset, to.subspan(result.size(), to_end - result.size()));
    result.insert(result.end(), part.begin(), part.end());
    done = from_end;
  };
  Size from_count = 1;
  for (size_t from_end = 1; from_end <= from.size(); ++from_end) {
    from_count = from_count * from[from_end - 1];
    Size to_count = 1;
    for (size_t to_end = result.size(); to_end <= to.size(); ++to_end) {
      if (to_count == from_count) {
        convert(from_end, to_end);
        from_count = 1;
        break;
      }
      if (to_end < to.size()) to_count = to_count * to[to_end];
    }
  }
  convert(from.size(), to.size());
  return result;
}

}  // namespace

Index operand_index(const Op& view, const Shape& from, const Index& index) {
  if (const auto* reshape = std::get_if<Reshape>(&view)) {
    return reshape_index(index, reshape->shape, from);
  }
  if (const auto* transpose = std::get_if<Transpose>(&view)) {
    return permuted(index, inverse(transpose->perm));
  }
  Index result(index.begin(), index.begin() + std::ssize(from));
  if (const auto* broadcast = std::get_if<Broadcast>(&view)) {
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (from[axis] == broadcast->shape[axis]) continue;
      result[axis] = result[axis] * clamp(from[axis] - 1, 0, 1);
    }
  } else if (const auto* slice = std::get_if<Slice>(&view)) {
    for (size_t axis = 0; axis < from.size(); ++axis) {
      result[axis] = slice->starts[axis] + slice->steps[axis] * index[axis];
    }
  } else {
    const auto& window = std::get<Window>(view);
    for (size_t i = 0; i < window.axes.size(); ++i) {
      Size& position = result[window.axes[i]];
      position = position * window.strides[i] + index[from.size() + i] * window.dilations[i];
    }
  }
  return result;
}

Index result_index(const Op& view, const Shape& from, const Index& index) {
  if (const auto* reshape = std::get_if<Reshape>(&view)) {
    return reshape_index(index, from, reshape->shape);
  }
  return permuted(index, std::get<Transpose>(view).perm);
}

}  // namespace burnish
