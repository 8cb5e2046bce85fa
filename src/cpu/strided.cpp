#include "cpu/strided.h"

#include <numeric>

namespace burnish::cpu {

int64_t Strided::count() const {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
}

char* Strided::row(int64_t index) const {
  int64_t offset = 0;
  for (size_t axis = dims.size() - 1; index > 0 && axis-- > 0; index /= dims[axis])
    offset += index % dims[axis] * strides[axis];
  return data + (offset * static_cast<int64_t>(size_of(type)));
}

StridedView::StridedView(const View& view)
    : operand_(view.operand),
      type_(view.type),
      start_(view.start()),
      shape_(view.shape),
      strides_(view.strides().value_or(Shape{})) {
  ensure(strides_.size() == shape_.size(), "an anchor's operand has no strides");
  if (shape_.empty()) shape_ = strides_ = {1};
}

Strided StridedView::at(const Launch& launch) const {
  const auto now = [&](const Size& size) { return size.evaluate(launch.symbols); };
  const int64_t first_byte = now(start_) * static_cast<int64_t>(size_of(type_));
  return {type_, static_cast<char*>(launch.operands[operand_]) + first_byte, map_items(shape_, now),
          map_items(strides_, now)};
}

}  // namespace burnish::cpu
