// Shapes, addresses, types, weights and host memory.
#include <nanobind/ndarray.h>

#include "../bindings.h"

namespace burnish::python {
namespace {

/// TensorRT's `Weights`, which keeps the array that it points into.
struct HeldWeights {
  nv::Weights weights{nv::DataType::kFLOAT, nullptr, 0};
  nb::object array;
  /// What it points into instead, if it is a copy.
  nb::object copy;

  size_t bytes() const { return (weights.count * compat::bits_of(weights.type) + 7) / 8; }
};

nb::bytearray bytes_of(const nv::Weights& weights) {
  return nb::bytearray(weights.values,
                       weights.values != nullptr ? HeldWeights{weights}.bytes() : 0);
}

constexpr std::pair<nv::DataType, std::string_view> kNumpyNames[] = {
    {nv::DataType::kFLOAT, "float32"},     {nv::DataType::kHALF, "float16"},
    {nv::DataType::kINT8, "int8"},         {nv::DataType::kINT32, "int32"},
    {nv::DataType::kBOOL, "bool"},         {nv::DataType::kUINT8, "uint8"},
    {nv::DataType::kINT64, "int64"},       {nv::DataType::kBF16, "bfloat16"},
    {nv::DataType::kFP8, "float8_e4m3fn"},
};

nb::object numpy_type(nv::DataType type) {
  const std::optional<DataType> ours = compat::from_type(type);
  if (!ours) throw nb::type_error(("NumPy has no type like " + compat::enum_name(type)).c_str());
  const nb::object tensors = nb::module_::import_("burnish._tensors");
  return tensors.attr("numpy_type")(std::string(name_of(*ours))).attr("type");
}

// NumPy is asked directly, since the buffer protocol has no bfloat16.
nv::Weights weights_in(nb::handle array) {
  if (!nb::isinstance(array, nb::module_::import_("numpy").attr("ndarray")))
    throw nb::type_error("weights must be a NumPy array");
  if (!nb::cast<bool>(array.attr("flags").attr("c_contiguous")))
    throw nb::value_error("weights must be contiguous: use numpy.ascontiguousarray");
  const std::string name = nb::str(nb::handle(nb::getattr(array, "dtype"))).c_str();
  for (const auto& [type, numpy_name] : kNumpyNames) {
    if (name != numpy_name) continue;
    const auto count = nb::cast<int64_t>(array.attr("size"));
    const auto address = nb::cast<Address>(array.attr("ctypes").attr("data"));
    return {type, count > 0 ? address.pointer : nullptr, count};
  }
  throw nb::value_error(
      ("weights cannot be of type " + name + ": convert them, as to float32").c_str());
}

void define_types(nb::module_& module) {
  define_enum<nv::DataType>(module, "DataType")
      .def_prop_ro("itemsize", [](nv::DataType type) -> nb::typed<nb::object, double> {
        const int bits = compat::bits_of(type);
        return bits < 8 ? nb::cast(bits / 8.0) : nb::cast(bits / 8);
      });
  using enum nv::DataType;
  for (const auto& [name, type] : {std::pair{"float32", kFLOAT},
                                   {"float16", kHALF},
                                   {"bfloat16", kBF16},
                                   {"fp8", kFP8},
                                   {"fp4", kFP4},
                                   {"e8m0", kE8M0},
                                   {"int4", kINT4},
                                   {"int8", kINT8},
                                   {"int32", kINT32},
                                   {"int64", kINT64},
                                   {"uint8", kUINT8}}) {
    module.attr(name) = type;
  }
  module.def("nptype", numpy_type, "trt_type"_a, nb::sig("def nptype(trt_type: DataType) -> type"));
}

void define_weights(nb::module_& module) {
  const auto count = [](const HeldWeights& self) { return self.weights.count; };
  nb::class_<HeldWeights>(module, "Weights")
      .def(
          "__init__",
          [](HeldWeights* self, nv::DataType type) { new (self) HeldWeights{{type, nullptr, 0}}; },
          "type"_a = nv::DataType::kFLOAT)
      .def(
          "__init__",
          [](HeldWeights* self, nv::DataType type, Address values, size_t size) {
            new (self) HeldWeights{{type, values.pointer, static_cast<int64_t>(size)}};
          },
          "type"_a, "ptr"_a, "count"_a)
      .def(
          "__init__",
          [](HeldWeights* self, const nb::object& array) {
            new (self) HeldWeights{weights_in(array), array};
          },
          "a"_a)
      .def_prop_ro("dtype", [](const HeldWeights& self) { return self.weights.type; })
      .def_prop_ro("size", count)
      .def_prop_ro("nbytes", &HeldWeights::bytes)
      .def("__len__", count)
      .def(
          "numpy",
          [](const HeldWeights& self) -> nb::object {
            return self.array.is_valid() ? self.array.attr("reshape")(-1) : to_numpy(self.weights);
          },
          nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"));
}

int expose_memory(PyObject* self, Py_buffer* view, int flags) {
  const auto* const memory = nb::inst_ptr<nv::IHostMemory>(self);
  return PyBuffer_FillInfo(view, self, memory->data(), static_cast<Py_ssize_t>(memory->size()), 0,
                           flags);
}

std::string_view contents_of(Bytes bytes) {
  return {static_cast<const char*>(bytes.data), bytes.size};
}

void define_host_memory(nb::module_& module) {
  static const PyType_Slot kSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(expose_memory)},
                                       {0, nullptr}};
  nb::class_<nv::IHostMemory> memory(module, "IHostMemory", nb::type_slots(kSlots),
                                     nb::sig("class IHostMemory(typing_extensions.Buffer)"));
  def_scope(memory);
  memory.def_prop_ro("dtype", &nv::IHostMemory::type)
      .def_prop_ro("nbytes", &nv::IHostMemory::size)
      .def("__len__", &nv::IHostMemory::size)
      .def(
          "__eq__", [](Bytes self, Bytes other) { return contents_of(self) == contents_of(other); },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"));
}

void define_basics(nb::module_& module) {
  define_types(module);
  define_enum<nv::ILogger::Severity>(module, "Severity", compat::kEnumLimit, nb::is_arithmetic());
  define_enum<nv::AllocatorFlag>(module, "AllocatorFlag");
  define_enum<nv::APILanguage>(module, "APILanguage");
  auto capability = define_enum<nv::EngineCapability>(module, "EngineCapability");
  if (api8()) {
    using enum nv::EngineCapability;
    capability.value("DEFAULT", kDEFAULT).value("SAFE_GPU", kSAFE_GPU).value("SAFE_DLA", kSAFE_DLA);
  }
  define_enum<nv::ErrorCode>(module, "ErrorCodeTRT");
  define_enum<nv::SeekPosition>(module, "SeekPosition");
  define_enum<nv::TensorFormat>(module, "TensorFormat");
  define_enum<nv::TensorIOMode>(module, "TensorIOMode");
  define_enum<nv::TensorLocation>(module, "TensorLocation");
  define_enum<nv::WeightsRole>(module, "WeightsRole");
  const size_t flags =
      api8() ? compat::kEnumLimit : nv::EnumMax<nv::NetworkDefinitionCreationFlag>();
  define_enum<nv::NetworkDefinitionCreationFlag>(module, "NetworkDefinitionCreationFlag", flags);
  define_weights(module);
  define_host_memory(module);

  nb::class_<nv::InterfaceInfo>(module, "InterfaceInfo")
      .def_ro("kind", &nv::InterfaceInfo::kind)
      .def_ro("major", &nv::InterfaceInfo::major)
      .def_ro("minor", &nv::InterfaceInfo::minor);
  define_class<nv::IVersionedInterface>(module, "IVersionedInterface")
      .def_prop_ro("api_language", &nv::IVersionedInterface::getAPILanguage)
      .def_prop_ro("interface_info", &nv::IVersionedInterface::getInterfaceInfo);
}

const Part kBasics(Stage::basics, define_basics);

}  // namespace

bool read_dims(nb::handle source, nv::Dims& dims) noexcept {
  const bool is_sequence = PySequence_Check(source.ptr()) != 0 && !nb::isinstance<nb::str>(source);
  const auto sizes = nb::steal<nb::tuple>(is_sequence ? PySequence_Tuple(source.ptr()) : nullptr);
  bool fits = sizes.is_valid() && sizes.size() <= nv::Dims::MAX_DIMS;
  dims = {};
  for (size_t axis = 0; fits && axis < sizes.size(); ++axis) {
    dims.d[dims.nbDims++] = PyLong_AsLongLong(sizes[axis].ptr());
    fits = PyErr_Occurred() == nullptr;
  }
  PyErr_Clear();
  return fits;
}

nb::object write_dims(const nv::Dims& dims) {
  static nb::handle type;
  if (!type.is_valid())
    type = nb::getattr(nb::module_::import_("burnish.tensorrt._dims"), "Dims").release();
  nb::list sizes;
  for (int32_t axis = 0; axis < dims.nbDims; ++axis) sizes.append(dims.d[axis]);
  return type(sizes);
}

bool read_address(nb::handle source, Address& address) noexcept {
  address = {};
  if (source.is_none()) return true;
  if (PyNumber_Check(source.ptr()) == 0 || nb::isinstance<nb::float_>(source)) return false;
  const nb::object number = nb::steal(PyNumber_Long(source.ptr()));
  if (number.is_valid()) address.pointer = PyLong_AsVoidPtr(number.ptr());
  const bool fits = PyErr_Occurred() == nullptr;
  PyErr_Clear();
  return fits;
}

bool read_weights(nb::handle source, nv::Weights& weights) noexcept {
  try {
    weights = source.is_none()                      ? HeldWeights().weights
              : nb::isinstance<HeldWeights>(source) ? nb::cast<const HeldWeights&>(source).weights
                                                    : weights_in(source);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

nb::object write_weights(const nv::Weights& weights) { return nb::cast(HeldWeights{weights}); }

nb::object copy_weights(const nv::Weights& weights) {
  if (weights.values == nullptr) return write_weights(weights);
  const nb::bytearray bytes = bytes_of(weights);
  return nb::cast(HeldWeights{{weights.type, bytes.c_str(), weights.count}, {}, bytes});
}

nb::object to_numpy(const nv::Weights& weights) {
  return nb::module_::import_("numpy").attr("frombuffer")(bytes_of(weights),
                                                          numpy_type(weights.type));
}

}  // namespace burnish::python
