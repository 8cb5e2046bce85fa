// Tensors between burnish and DLPack.
#pragma once

#include <nanobind/ndarray.h>

#include "burnish/burnish.h"

namespace burnish::python {

namespace nb = nanobind;

DataType type_named(std::string_view name);

/// A caller's tensor, kept alive. One in host memory that is not row-major is copied.
class InputTensor {
 public:
  /// `type`, if given, names the elements of an array that DLPack cannot describe.
  InputTensor(nb::ndarray<nb::ro> array, const std::optional<std::string>& type);

  TensorView view() const;
  Location location() const;

 private:
  nb::ndarray<nb::ro> array_;
  DataType type_;
  std::vector<std::byte> copy_;
};

/// `view`, for any DLPack consumer. It holds `memory`.
nb::ndarray<nb::array_api> export_tensor(const TensorView& view, std::shared_ptr<void> memory,
                                         Device device);

/// The bytes of `view`, which is in host memory. The array holds `memory`.
nb::ndarray<nb::numpy, uint8_t> export_bytes(const TensorView& view, std::shared_ptr<void> memory);

}  // namespace burnish::python
