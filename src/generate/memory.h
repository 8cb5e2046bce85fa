// Tensors that stay on the device from one step to the next.
#pragma once

#include "burnish/burnish.h"
#include "plan/pool.h"

namespace burnish::generate {

/// The one queue that all of a generator's work goes to.
struct Queue {
  explicit Queue(const Engine& engine);
  Context create_context(const Engine& engine) const;

  std::shared_ptr<Backend> backend;
  std::shared_ptr<Stream> stream;
};

/// A tensor whose first axis counts texts.
class Rows {
 public:
  /// The contents are lost, unless the shape is the same.
  void reshape(DataType type, Dims shape, const Queue& queue);
  void clear(const Queue& queue) const;

  const Dims& shape() const { return shape_; }
  size_t row_bytes() const;
  std::byte* row(int64_t index) const;
  TensorView view(int64_t first, int64_t count) const;

  void copy_row(int64_t from, int64_t to, const Queue& queue) const;
  /// For caches: copies the first `count` slots of the first `rows`. Slots are the last axis but
  /// one.
  void take_slots(const Rows& other, int64_t rows, int64_t count, const Queue& queue) const;

 private:
  DataType type_ = DataType::f32;
  Dims shape_;
  GrowingBuffer memory_;
};

/// The bytes of a tensor of integers or booleans.
std::vector<std::byte> as_integers(DataType type, std::span<const int64_t> values);

/// Inputs that the host makes. They lie side by side, at the same addresses while their shapes stay
/// the same, and one copy sends whatever differs from the last time.
class HostInputs {
 public:
  void add(std::string name, DataType type, Dims shape, std::span<const int64_t> values);
  void add(std::string name, Dims shape, std::span<const float> values);
  /// Sends and binds those that were added since the last call.
  void bind(Context& context, const Queue& queue);

 private:
  struct Entry {
    std::string name;
    TensorView tensor;
    size_t offset;
  };

  void append(std::string name, DataType type, Dims shape, std::span<const std::byte> bytes);

  std::vector<Entry> entries_;
  std::vector<std::byte> added_;
  std::vector<std::byte> sent_;
  GrowingBuffer memory_;
};

}  // namespace burnish::generate
