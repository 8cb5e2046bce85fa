// How shapes, weights, addresses, buffers and callbacks pass between Python and C++.
#pragma once

#include <NvInfer.h>
#include <nanobind/nanobind.h>

#include <memory>

namespace burnish::python {

namespace nb = nanobind;
namespace nv = nvinfer1;

/// A pointer, stream or event. It is None, or anything that `int` takes, as PyCUDA's memory is.
struct Address {
  void* pointer = nullptr;

  template <class Pointer>
  Pointer as() const {
    return static_cast<Pointer>(pointer);
  }
};

/// A switch. As with TensorRT's bindings, a number or None will do for one.
struct Truth {
  bool value = false;
  operator bool() const { return value; }  // NOLINT(google-explicit-constructor)
};

/// The contents of any contiguous buffer, for as long as the call lasts.
struct Bytes {
  const void* data = nullptr;
  size_t size = 0;
};

/// A Python object, and what stands for it in C++. Both are empty for None. The adapter is never
/// freed, and does not keep the object alive: see `hold`.
template <class Interface>
struct Callback {
  nb::object object;
  Interface* adapter = nullptr;
};

/// `adapt` gives null if the object lacks the interface's methods.
template <class Interface>
struct CallbackTraits;

#define BURNISH_CALLBACK(Interface)                                        \
  template <>                                                              \
  struct CallbackTraits<nv::Interface> {                                   \
    static constexpr auto kName =                                          \
        nb::detail::const_name("burnish.tensorrt._callbacks." #Interface); \
    static nv::Interface* adapt(nb::handle object);                        \
  };
BURNISH_CALLBACK(IErrorRecorder)
BURNISH_CALLBACK(IGpuAllocator)
BURNISH_CALLBACK(IInt8Calibrator)
BURNISH_CALLBACK(ILogger)
BURNISH_CALLBACK(IOutputAllocator)
BURNISH_CALLBACK(IProfiler)
BURNISH_CALLBACK(IProgressMonitor)
BURNISH_CALLBACK(IStreamReader)
BURNISH_CALLBACK(IStreamReaderV2)
BURNISH_CALLBACK(IStreamWriter)
#undef BURNISH_CALLBACK

bool read_dims(nb::handle source, nv::Dims& dims) noexcept;
nb::object write_dims(const nv::Dims& dims);
bool read_address(nb::handle source, Address& address) noexcept;
/// From `Weights`, a contiguous array or None. The result points into `source`.
bool read_weights(nb::handle source, nv::Weights& weights) noexcept;
/// A `Weights` that points to the same memory.
nb::object write_weights(const nv::Weights& weights);
/// A `Weights` that has a copy of its own.
nb::object copy_weights(const nv::Weights& weights);
/// A flat copy.
nb::object to_numpy(const nv::Weights& weights);

/// For a caster, which may not throw.
template <class Make>
nb::handle released(Make make) noexcept {
  try {
    return make().release();
  } catch (nb::python_error& error) {
    error.restore();
    return {};
  }
}

}  // namespace burnish::python

namespace nanobind::detail {

template <>
struct type_caster<nvinfer1::Dims> {
  NB_TYPE_CASTER(nvinfer1::Dims,
                 io_name("collections.abc.Sequence[int]", "burnish.tensorrt._dims.Dims"))
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return burnish::python::read_dims(source, value);
  }
  static handle from_cpp(const Value& dims, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return burnish::python::released([&] { return burnish::python::write_dims(dims); });
  }
};

template <>
struct type_caster<nvinfer1::Weights> {
  NB_TYPE_CASTER(nvinfer1::Weights,
                 io_name("Weights | numpy.typing.NDArray[typing.Any]", "Weights"))
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return burnish::python::read_weights(source, value);
  }
  static handle from_cpp(const Value& weights, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return burnish::python::released([&] { return burnish::python::write_weights(weights); });
  }
};

template <>
struct type_caster<burnish::python::Address> {
  NB_TYPE_CASTER(burnish::python::Address, io_name("typing.SupportsInt", "int"))
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return burnish::python::read_address(source, value);
  }
  static handle from_cpp(Value address, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyLong_FromVoidPtr(address.pointer);
  }
};

template <>
struct type_caster<burnish::python::Truth> {
  NB_TYPE_CASTER(burnish::python::Truth, const_name("bool"))
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const bool is_switch = source.is_none() || PyNumber_Check(source.ptr()) != 0;
    const int truth = is_switch ? PyObject_IsTrue(source.ptr()) : -1;
    PyErr_Clear();
    value = {truth == 1};
    return truth >= 0;
  }
};

template <>
struct type_caster<burnish::python::Bytes> {
  NB_TYPE_CASTER(burnish::python::Bytes, io_name("typing_extensions.Buffer", "bytes"))
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    view = steal(PyMemoryView_GetContiguous(source.ptr(), PyBUF_READ, 'C'));
    Py_buffer buffer{};
    if (!view.is_valid() || PyObject_GetBuffer(view.ptr(), &buffer, PyBUF_FULL_RO) != 0) {
      PyErr_Clear();
      return false;
    }
    value = {buffer.buf, static_cast<size_t>(buffer.len)};
    // The view keeps the memory.
    PyBuffer_Release(&buffer);
    return true;
  }
  static handle from_cpp(Value bytes, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyBytes_FromStringAndSize(static_cast<const char*>(bytes.data),
                                     static_cast<Py_ssize_t>(bytes.size));
  }
  object view;
};

template <class Interface>
struct type_caster<burnish::python::Callback<Interface>> {
  using Traits = burnish::python::CallbackTraits<Interface>;
  NB_TYPE_CASTER(burnish::python::Callback<Interface>, Traits::kName)
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value = {borrow(source), source.is_none() ? nullptr : Traits::adapt(source)};
    return source.is_none() || value.adapter != nullptr;
  }
  static handle from_cpp(const Value& callback, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return callback.object.is_valid() ? callback.object.inc_ref() : none().release();
  }
};

}  // namespace nanobind::detail
