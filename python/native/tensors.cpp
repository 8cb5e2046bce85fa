#include "tensors.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace burnish::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr auto kCodes = std::to_array<std::pair<DataType, Code>>({
    {DataType::boolean, Code::Bool},
    {DataType::i8, Code::Int},
    {DataType::i16, Code::Int},
    {DataType::i32, Code::Int},
    {DataType::i64, Code::Int},
    {DataType::u8, Code::UInt},
    {DataType::u16, Code::UInt},
    {DataType::u32, Code::UInt},
    {DataType::u64, Code::UInt},
    {DataType::f16, Code::Float},
    {DataType::f32, Code::Float},
    {DataType::f64, Code::Float},
    {DataType::bf16, Code::Bfloat},
    {DataType::f8e4m3, Code::Float8_E4M3FN},
    {DataType::f8e4m3fnuz, Code::Float8_E4M3FNUZ},
    {DataType::f8e5m2, Code::Float8_E5M2},
    {DataType::f8e5m2fnuz, Code::Float8_E5M2FNUZ},
    {DataType::f8e8m0, Code::Float8_E8M0FNU},
});

// DLPack packs these, where burnish gives each element a byte.
constexpr std::array kUnderOneByte{DataType::u4, DataType::i4,     DataType::f4e2m1, DataType::u2,
                                   DataType::i2, DataType::f6e2m3, DataType::f6e3m2};

nb::dlpack::dtype dlpack_type(DataType type) {
  for (const auto& [known, code] : kCodes) {
    if (known == type) {
      return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(type)), 1};
    }
  }
  throw Error("DLPack cannot describe the type " + std::string(name_of(type)), "use Engine.run");
}

std::optional<DataType> own_type(nb::dlpack::dtype type) {
  for (const auto& [known, code] : kCodes) {
    if (static_cast<uint8_t>(code) == type.code && dlpack_type(known) == type) return known;
  }
  return std::nullopt;
}

DataType required_type(nb::dlpack::dtype type) {
  if (const std::optional<DataType> known = own_type(type)) return *known;
  throw Error("its element type is not one that burnish has", "convert it to the input's type");
}

bool is_row_major(const Dims& shape, const int64_t* strides) {
  if (strides == nullptr || std::ranges::count(shape, 0) > 0) return true;
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

/// What a type's `__dlpack_c_exchange_api__` points to. The functions return 0, or set an error.
struct Exchange {
  uint32_t major_version;
  uint32_t minor_version;
  std::array<void*, 4> unused;
  int (*describe)(PyObject* tensor, nb::dlpack::dltensor* described);
  int (*current_stream)(int32_t device_type, int32_t device, void** stream);
};

// A subclass may hold no data of its own, so it must have a table itself.
const Exchange* exchange_of(nb::handle tensor) {
  static const nb::handle kAttribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  static const nb::handle kMembers = PyUnicode_InternFromString("__dict__");
  const nb::object members = nb::getattr(tensor.type(), kMembers);
  if (PySequence_Contains(members.ptr(), kAttribute.ptr()) != 1) return nullptr;
  // The type keeps it alive.
  PyObject* const capsule = nb::object(members[kAttribute]).ptr();
  if (PyCapsule_IsValid(capsule, kCapsuleName) == 0) return nullptr;
  const auto* table = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  return table->major_version == 1 && table->describe != nullptr ? table : nullptr;
}

// PyTorch's table describes tensors that are more than their memory, as if they were not.
bool is_only_data(nb::handle tensor) {
  static const nb::handle kRequiresGrad = PyUnicode_InternFromString("requires_grad");
  static const nb::handle kIsNegated = PyUnicode_InternFromString("is_neg");
  if (nb::getattr(tensor, kRequiresGrad, nb::none()).is(nb::handle(Py_True))) return false;
  const nb::object is_negated = nb::getattr(tensor, kIsNegated, nb::none());
  return is_negated.is_none() || !nb::cast<bool>(is_negated());
}

std::byte* gather(const nb::ndarray<nb::ro>& array, size_t axis, const std::byte* from,
                  std::byte* to) {
  const auto item = static_cast<int64_t>(array.itemsize());
  if (axis == array.ndim()) return std::copy_n(from, item, to);
  for (int64_t i = 0; i < static_cast<int64_t>(array.shape(axis)); ++i) {
    to = gather(array, axis + 1, from + i * array.stride(axis) * item, to);
  }
  return to;
}

Location location_of(const nb::ndarray<nb::ro>& array) {
  const int device = array.device_type();
  return device == nb::device::cpu::value || device == nb::device::cuda_host::value
             ? Location::host
             : Location::device;
}

nb::capsule owner_of(std::shared_ptr<void> memory) {
  return {new std::shared_ptr<void>(std::move(memory)),
          [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); }};
}

}  // namespace

DataType type_named(std::string_view name) {
  for (const auto& entry : kCodes) {
    if (name_of(entry.first) == name) return entry.first;
  }
  for (const DataType type : kUnderOneByte) {
    if (name_of(type) == name) return type;
  }
  throw Error("there is no type named '" + std::string(name) + "'",
              "give a NumPy type, or a name such as f16, bf16 or i32");
}

InputTensor::InputTensor(nb::ndarray<nb::ro> array, const std::optional<std::string>& type)
    : array_(std::move(array)),
      view_{type ? type_named(*type) : required_type(array_.dtype()),
            Dims(array_.shape_ptr(), array_.shape_ptr() + array_.ndim()), array_.data()},
      location_(location_of(array_)) {
  if (is_row_major(view_.shape, array_.stride_ptr())) return;
  if (location() == Location::device) {
    throw Error("it is on the GPU and is not contiguous",
                "make it row-major first, as with PyTorch's contiguous()");
  }
  copy_ = std::make_shared<std::vector<std::byte>>(array_.nbytes());
  gather(array_, 0, static_cast<const std::byte*>(array_.data()), copy_->data());
  view_.data = copy_->data();
}

InputTensor::InputTensor(uintptr_t address, std::string_view type, Dims shape, bool on_host)
    : view_{type_named(type), std::move(shape), to_pointer(address)},
      location_(on_host ? Location::host : Location::device) {}

InputTensor::InputTensor(nb::handle owner, TensorView view, std::optional<void*> stream)
    : owner_(nb::borrow(owner)),
      view_(std::move(view)),
      location_(stream ? Location::device : Location::host),
      stream_(stream) {}

std::optional<InputTensor> InputTensor::exchanged(nb::handle tensor, std::optional<int> gpu) {
  const Exchange* const exchange = exchange_of(tensor);
  if (exchange == nullptr || !is_only_data(tensor)) return std::nullopt;
  nb::dlpack::dltensor described;
  const auto succeeds = [](int status) {
    // The ordinary way then says what is wrong.
    if (status != 0) PyErr_Clear();
    return status == 0;
  };
  if (!succeeds(exchange->describe(tensor.ptr(), &described))) return std::nullopt;
  const std::optional<DataType> type = own_type(described.dtype);
  Dims shape(described.shape, described.shape + described.ndim);
  if (!type || !is_row_major(shape, described.strides)) return std::nullopt;
  const auto [kind, index] = described.device;
  std::optional<void*> stream;
  if (kind == nb::device::cuda::value && index == gpu) {
    if (!succeeds(exchange->current_stream(kind, index, &stream.emplace()))) return std::nullopt;
  } else if (kind != nb::device::cpu::value) {
    return std::nullopt;
  }
  const void* const data = static_cast<const std::byte*>(described.data) + described.byte_offset;
  return InputTensor(tensor, {*type, std::move(shape), data}, stream);
}

size_t byte_count(const TensorView& view) {
  size_t bytes = size_of(view.type);
  for (const int64_t size : view.shape) bytes *= size;
  return bytes;
}

nb::ndarray<nb::array_api> export_tensor(const TensorView& view, std::shared_ptr<void> memory,
                                         Device device) {
  const std::vector<size_t> shape(view.shape.begin(), view.shape.end());
  void* const data = memory.get();
  const bool on_gpu = device.kind == Device::Kind::gpu;
  return {data,
          shape.size(),
          shape.data(),
          owner_of(std::move(memory)),
          nullptr,
          dlpack_type(view.type),
          on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
          on_gpu ? device.index : 0};
}

nb::ndarray<nb::numpy, uint8_t> export_bytes(const TensorView& view, std::shared_ptr<void> memory) {
  void* const data = memory.get();
  return {data, {byte_count(view)}, owner_of(std::move(memory))};
}

}  // namespace burnish::python
