// Calling what was compiled for TensorRT 8, where a Dims has 32-bit sizes.
#pragma once

#include "common.h"

namespace burnish::compat {

/// Throws an Error if a size does not fit.
nv::Dims32 narrowed(const nv::Dims& dims);

// The descriptions of plugins' tensors, as such code lays them out.
struct TensorDesc32 {
  nv::Dims32 dims;
  nv::DataType type;
  nv::TensorFormat format;
  float scale;
};
struct DynamicTensorDesc32 {
  TensorDesc32 desc;
  nv::Dims32 min;
  nv::Dims32 max;
  nv::Dims32 opt;
};
TensorDesc32 narrowed(const nv::PluginTensorDesc& tensor);
DynamicTensorDesc32 narrowed(const nv::DynamicPluginTensorDesc& tensor);

/// An array, laid out for the callback that is to read it. `items` must outlive it.
template <class Item>
class Passed {
 public:
  Passed(const auto& callee, std::span<const Item> items) : items_(items) {
    if (!callee.hasDims32()) return;
    for (const Item& item : items) narrow_.push_back(narrowed(item));
  }

  /// The callee declares this same argument with the narrow type, so nothing else may follow it.
  const Item* from(size_t first) const {
    if (narrow_.empty()) return items_.data() + first;
    return reinterpret_cast<const Item*>(narrow_.data() + first);
  }
  const auto& narrow() const { return narrow_; }

 private:
  std::span<const Item> items_;
  std::vector<decltype(narrowed(std::declval<Item>()))> narrow_;
};

template <class Callee, class Item>
Passed(const Callee&, const std::vector<Item>&) -> Passed<Item>;

}  // namespace burnish::compat
