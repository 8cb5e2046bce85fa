// An anchor's operands as a kernel with loops of its own sees them.
#pragma once

#include "backend/anchors.h"
#include "backend/backend.h"

namespace burnish::cpu {

/// A tensor in one launch. A scalar is one row of one element.
struct Strided {
  DataType type = DataType::f32;
  char* data = nullptr;
  Dims dims;
  /// In elements.
  Dims strides;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  int64_t count() const;
  /// Rows run along the last axis, and are numbered in row-major order.
  char* row(int64_t index) const;
};

/// A view that has strides.
class StridedView {
 public:
  explicit StridedView(const View& view);
  Strided at(const Launch& launch) const;

 private:
  int operand_;
  DataType type_;
  Size start_;
  Shape shape_;
  Shape strides_;
};

}  // namespace burnish::cpu
