// Tensors between burnish and DLPack.
#pragma once

#include <nanobind/ndarray.h>

#include "burnish/burnish.h"

namespace burnish::python {

namespace nb = nanobind;

DataType type_named(std::string_view name);

inline void* to_pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

/// A caller's tensor, kept alive. One in host memory that is not row-major is copied.
class InputTensor {
 public:
  /// `type`, if given, names the elements of an array that DLPack cannot describe.
  InputTensor(nb::ndarray<nb::ro> array, const std::optional<std::string>& type);

  /// Row-major memory that the caller keeps alive.
  InputTensor(uintptr_t address, std::string_view type, Dims shape, bool on_host);

  TensorView view() const { return view_; }
  Location location() const { return location_; }

 private:
  nb::ndarray<nb::ro> array_;
  TensorView view_;
  Location location_;
  std::shared_ptr<std::vector<std::byte>> copy_;
};

/// `view`, for any DLPack consumer. It holds `memory`.
nb::ndarray<nb::array_api> export_tensor(const TensorView& view, std::shared_ptr<void> memory,
                                         Device device);

/// The bytes of `view`, which is in host memory. The array holds `memory`.
nb::ndarray<nb::numpy, uint8_t> export_bytes(const TensorView& view, std::shared_ptr<void> memory);

}  // namespace burnish::python
