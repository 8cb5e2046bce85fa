#include "ir/tensor.h"

#include <cstring>

#include "support/error.h"

namespace burnish {

Tensor::Tensor(DataType type, Dims dims)
    : type_(type), dims_(std::move(dims)), count_(count_of(dims_)) {
  std::shared_ptr<void> memory = allocate_host(byte_count());
  const std::string_view view(static_cast<const char*>(memory.get()), byte_count());
  bytes_ = Bytes(std::move(memory), view);
}

Tensor::Tensor(DataType type, Dims dims, Bytes bytes)
    : type_(type), dims_(std::move(dims)), count_(count_of(dims_)), bytes_(std::move(bytes)) {
  ensure(bytes_.size() == byte_count(), "a tensor's bytes do not match its shape");
}

Tensor Tensor::scalar(DataType type, Scalar value) {
  Tensor tensor(type, {});
  tensor.set(0, value);
  return tensor;
}

Tensor Tensor::vector(std::span<const int64_t> values) {
  Tensor tensor(DataType::i64, {std::ssize(values)});
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, {.i = values[i]});
  return tensor;
}

std::vector<int64_t> Tensor::integers() const {
  std::vector<int64_t> values(count_);
  for (int64_t i = 0; i < count_; ++i) values[i] = convert(type_, DataType::i64, get(i)).i;
  return values;
}

Tensor Tensor::aligned() const {
  if (reinterpret_cast<uintptr_t>(data()) % size_of(type_) == 0) return *this;
  Tensor copy(type_, dims_);
  std::memcpy(copy.mutable_data(), data(), byte_count());
  return copy;
}

int64_t count_of(std::span<const int64_t> dims) {
  constexpr int64_t kMostElements = int64_t{1} << 56;
  // The other axes of an empty tensor count too, since its strides are made from them.
  int64_t count = 1;
  bool is_empty = false;
  for (const int64_t dim : dims) {
    is_empty = is_empty || dim == 0;
    if (dim == 0) continue;
    if (dim < 0 || __builtin_mul_overflow(count, dim, &count) || count > kMostElements) {
      throw Error(text("a tensor cannot have the shape {}", format_dims(dims)),
                  "check the sizes that the model and its inputs give");
    }
  }
  return is_empty ? 0 : count;
}

Dims strides_of(std::span<const int64_t> dims) {
  Dims strides(dims.size(), 1);
  for (auto axis = std::ssize(dims) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * dims[axis];
  }
  return strides;
}

bool next_index(std::span<int64_t> index, std::span<const int64_t> dims) {
  for (auto axis = std::ssize(dims) - 1; axis >= 0; --axis) {
    if (++index[axis] < dims[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace burnish
