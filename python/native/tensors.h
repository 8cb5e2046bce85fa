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

  /// By way of DLPack's table of C functions, which takes a hundredth of the time of `__dlpack__`.
  /// Nothing unless the tensor's type has one, and it is row-major and on the host or on `gpu`.
  static std::optional<InputTensor> exchanged(nb::handle tensor, std::optional<int> gpu);

  TensorView view() const { return view_; }
  Location location() const { return location_; }
  bool is_copy() const { return copy_ != nullptr; }
  /// The cudaStream_t that may still be computing it, if its reader has to see to the order.
  std::optional<void*> stream() const { return stream_; }

 private:
  InputTensor(nb::handle owner, TensorView view, std::optional<void*> stream);

  nb::ndarray<nb::ro> array_;
  nb::object owner_;
  TensorView view_;
  Location location_;
  std::shared_ptr<std::vector<std::byte>> copy_;
  std::optional<void*> stream_;
};

size_t byte_count(const TensorView& view);

/// `view`, for any DLPack consumer. It holds `memory`.
nb::ndarray<nb::array_api> export_tensor(const TensorView& view, std::shared_ptr<void> memory,
                                         Device device);

/// The bytes of `view`, which is in host memory. The array holds `memory`.
nb::ndarray<nb::numpy, uint8_t> export_bytes(const TensorView& view, std::shared_ptr<void> memory);

}  // namespace burnish::python
