#include "layers.h"

namespace burnish::python {
namespace {

constexpr int32_t kLongestOrder = nv::Dims::MAX_DIMS;

int32_t& entry_of(nv::Permutation& order, int32_t index) {
  if (index < -kLongestOrder || index >= kLongestOrder) throw nb::index_error();
  return order.order[index < 0 ? index + kLongestOrder : index];
}

void bind_permutation(nb::module_& module) {
  using Order = std::vector<int32_t>;
  nb::class_<nv::Permutation>(module, "Permutation")
      .def(
          "__init__",
          [](nv::Permutation* self, const Order& order) {
            if (order.size() > kLongestOrder) throw nb::value_error("there are at most 8 axes");
            std::ranges::copy(order, (new (self) nv::Permutation{})->order);
          },
          "order"_a = Order())
      .def("__len__", [](const nv::Permutation&) { return kLongestOrder; })
      .def("__getitem__",
           [](nv::Permutation& self, int32_t index) { return entry_of(self, index); })
      .def("__setitem__",
           [](nv::Permutation& self, int32_t index, int32_t axis) { entry_of(self, index) = axis; })
      .def("__repr__", [](nb::handle self) { return nb::repr(nb::tuple(self)); });
  nb::implicitly_convertible<Order, nv::Permutation>();
}

/// Those of TensorRT 8 come after the last of 10.
template <class Enum>
size_t known_count() {
  return api8() ? compat::kEnumLimit : nv::EnumMax<Enum>();
}

}  // namespace

void bind_layer_enums(nb::module_& module) {
  define_enum<nv::LayerType>(module, "LayerType", known_count<nv::LayerType>())
      .value("KV_CACHE_UPDATE", nv::LayerType::kKVCACHE_UPDATE);
  define_enum<nv::PaddingMode>(module, "PaddingMode", known_count<nv::PaddingMode>());
  auto sample_mode = define_enum<nv::SampleMode>(module, "SampleMode");
  define_enum<nv::ActivationType>(module, "ActivationType");
  define_enum<nv::PoolingType>(module, "PoolingType");
  define_enum<nv::ScaleMode>(module, "ScaleMode");
  define_enum<nv::ElementWiseOperation>(module, "ElementWiseOperation");
  define_enum<nv::UnaryOperation>(module, "UnaryOperation");
  define_enum<nv::ReduceOperation>(module, "ReduceOperation");
  define_enum<nv::CumulativeOperation>(module, "CumulativeOperation");
  define_enum<nv::TopKOperation>(module, "TopKOperation");
  define_enum<nv::MatrixOperation>(module, "MatrixOperation");
  define_enum<nv::GatherMode>(module, "GatherMode");
  define_enum<nv::ScatterMode>(module, "ScatterMode");
  define_enum<nv::InterpolationMode>(module, "InterpolationMode");
  define_enum<nv::ResizeCoordinateTransformation>(module, "ResizeCoordinateTransformation");
  define_enum<nv::ResizeSelector>(module, "ResizeSelector");
  define_enum<nv::ResizeRoundMode>(module, "ResizeRoundMode");
  define_enum<nv::FillOperation>(module, "FillOperation");
  define_enum<nv::BoundingBoxFormat>(module, "BoundingBoxFormat");
  define_enum<nv::LoopOutput>(module, "LoopOutput");
  define_enum<nv::TripLimit>(module, "TripLimit");
  define_enum<nv::AttentionNormalizationOp>(module, "AttentionNormalizationOp");
  define_enum<nv::CausalMaskKind>(module, "CausalMaskKind");
  define_enum<nv::AttentionIOForm>(module, "AttentionIOForm");
  define_enum<nv::KVCacheMode>(module, "KVCacheMode");
  define_enum<nv::MoEActType>(module, "MoEActType");
  define_enum<nv::CollectiveOperation>(module, "CollectiveOperation");
  bind_permutation(module);
  if (!api8()) return;
  define_enum<nv::RNNOperation>(module, "RNNOperation");
  define_enum<nv::RNNDirection>(module, "RNNDirection");
  define_enum<nv::RNNInputMode>(module, "RNNInputMode");
  define_enum<nv::RNNGateType>(module, "RNNGateType");
  sample_mode.value("DEFAULT", nv::SampleMode::kSTRICT_BOUNDS);
  module.attr("SliceMode") = sample_mode;
  module.attr("ResizeMode") = module.attr("InterpolationMode");
}

}  // namespace burnish::python
