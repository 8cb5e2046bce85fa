#include "generate/memory.h"

#include <algorithm>
#include <cstring>

#include "engine/engine_impl.h"
#include "ir/tensor.h"
#include "support/bytes.h"
#include "support/scope_exit.h"

namespace burnish::generate {
namespace {

/// Its first offset and its end, to the nearest block.
std::pair<size_t, size_t> differing_part(std::span<const std::byte> now,
                                         std::span<const std::byte> before) {
  constexpr size_t kBlock = 256;
  if (now.size() != before.size()) return {0, now.size()};
  const auto is_same = [&](size_t at) {
    return std::memcmp(&now[at], &before[at], std::min(kBlock, now.size() - at)) == 0;
  };
  size_t first = 0;
  size_t end = align_up(now.size(), kBlock);
  while (first < end && is_same(first)) first += kBlock;
  while (first < end && is_same(end - kBlock)) end -= kBlock;
  return {first, std::min(end, now.size())};
}

}  // namespace

Queue::Queue(const Engine& engine)
    : backend(Engine::Impl::of(engine).backend),
      stream(Engine::Impl::of(engine).usable_backend().make_stream()) {}

Context Queue::create_context(const Engine& engine) const {
  return Engine::Impl::create_context(engine, stream);
}

void Rows::reshape(DataType type, Dims shape, const Queue& queue) {
  shape_.clear();
  memory_.reserve(std::max<size_t>(count_of(shape) * size_of(type), 1), *queue.backend,
                  *queue.stream);
  type_ = type;
  shape_ = std::move(shape);
}

void Rows::clear(const Queue& queue) const {
  queue.stream->fill(memory_.get(), 0, shape_[0] * row_bytes());
}

size_t Rows::row_bytes() const { return count_of(std::span(shape_).subspan(1)) * size_of(type_); }

std::byte* Rows::row(int64_t index) const {
  return static_cast<std::byte*>(memory_.get()) + index * row_bytes();
}

TensorView Rows::view(int64_t first, int64_t count) const {
  TensorView tensor{type_, shape_, row(first)};
  tensor.shape[0] = count;
  return tensor;
}

void Rows::copy_row(int64_t from, int64_t to, const Queue& queue) const {
  if (from != to) queue.stream->copy(row(to), row(from), row_bytes());
}

void Rows::take_slots(const Rows& other, int64_t rows, int64_t count, const Queue& queue) const {
  if (count == 0) return;
  const size_t slot_bytes = shape_.back() * size_of(type_);
  const size_t stride = shape_.end()[-2] * slot_bytes;
  const size_t other_stride = other.shape_.end()[-2] * slot_bytes;
  for (size_t head = 0; head < rows * row_bytes() / stride; ++head)
    queue.stream->copy(row(0) + head * stride, other.row(0) + head * other_stride,
                       count * slot_bytes);
}

// Integers are little-endian, so a narrower one is the start of a wider.
std::vector<std::byte> as_integers(DataType type, std::span<const int64_t> values) {
  const size_t size = size_of(type);
  std::vector<std::byte> bytes(values.size() * size);
  for (size_t i = 0; i < values.size(); ++i) std::memcpy(&bytes[i * size], &values[i], size);
  return bytes;
}

void HostInputs::append(std::string name, DataType type, Dims shape,
                        std::span<const std::byte> bytes) {
  constexpr size_t kAlignment = 64;
  added_.resize(align_up(added_.size(), kAlignment));
  entries_.push_back({std::move(name), {type, std::move(shape)}, added_.size()});
  added_.insert(added_.end(), bytes.begin(), bytes.end());
}

void HostInputs::add(std::string name, DataType type, Dims shape, std::span<const int64_t> values) {
  append(std::move(name), type, std::move(shape), as_integers(type, values));
}

void HostInputs::add(std::string name, Dims shape, std::span<const float> values) {
  append(std::move(name), DataType::f32, std::move(shape), std::as_bytes(values));
}

void HostInputs::bind(Context& context, const Queue& queue) {
  const ScopeExit start_anew{[this] {
    entries_.clear();
    added_.clear();
  }};
  if (entries_.empty()) return;
  if (memory_.capacity() < added_.size()) sent_.clear();
  auto* const device =
      static_cast<std::byte*>(memory_.reserve(added_.size(), *queue.backend, *queue.stream));
  const auto [first, end] = differing_part(added_, sent_);
  if (first < end) queue.stream->copy(device + first, &added_[first], end - first);
  std::swap(added_, sent_);
  for (const auto& [name, tensor, offset] : entries_)
    context.set_input(name, {tensor.type, tensor.shape, device + offset});
}

}  // namespace burnish::generate
