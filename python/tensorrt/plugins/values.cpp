// What plugins are given: fields, descriptions of tensors, and shapes as formulas.
#include "shared.h"

namespace burnish::python {
namespace {

struct LentBuilder {
  nv::IExprBuilder& get() const {
    if (*builder != nullptr) return **builder;
    throw Error("an IExprBuilder or an IDimensionExpr is used after the call that it belongs to",
                "keep numbers, and make expressions anew in each call");
  }

  ShapeSession::Builder builder;
};

struct LentExpression {
  const nv::IDimensionExpr& get() const {
    session.get();
    return *expression;
  }

  LentBuilder session;
  const nv::IDimensionExpr* expression;
};

void bind_expressions(nb::module_& module) {
  using Size = LentExpression;
  define_enum<nv::DimensionOperation>(module, "DimensionOperation");
  nb::class_<Size>(module, "IDimensionExpr")
      .def("is_constant", [](const Size& self) { return self.get().isConstant(); })
      .def("is_size_tensor", [](const Size& self) { return self.get().isSizeTensor(); })
      .def("get_constant_value", [](const Size& self) { return self.get().getConstantValue(); });
  nb::class_<LentBuilder>(module, "IExprBuilder")
      .def(
          "constant",
          [](const LentBuilder& self, int64_t value) {
            return Size{self, self.get().constant(value)};
          },
          "value"_a)
      .def(
          "operation",
          [](const LentBuilder& self, nv::DimensionOperation operation, const Size& first,
             const Size& second) {
            return Size{self, self.get().operation(operation, first.get(), second.get())};
          },
          "op"_a, "first"_a, "second"_a)
      .def(
          "declare_size_tensor",
          [](const LentBuilder& self, int32_t output, const Size& opt, const Size& most) {
            return Size{self, self.get().declareSizeTensor(output, opt.get(), most.get())};
          },
          "output_index"_a, "opt"_a, "upper"_a);
}

void bind_descriptions(nb::module_& module) {
  using Plain = nv::PluginTensorDesc;
  using Dynamic = nv::DynamicPluginTensorDesc;
  nb::class_<Plain>(module, "PluginTensorDesc")
      .def("__init__", [](Plain* self) { new (self) Plain{}; })
      .def_rw("dims", &Plain::dims)
      .def_rw("type", &Plain::type)
      .def_rw("format", &Plain::format)
      .def_rw("scale", &Plain::scale);
  nb::class_<Dynamic>(module, "DynamicPluginTensorDesc")
      .def("__init__", [](Dynamic* self) { new (self) Dynamic{}; })
      .def_rw("desc", &Dynamic::desc)
      .def_rw("min", &Dynamic::min)
      .def_rw("opt", &Dynamic::opt)
      .def_rw("max", &Dynamic::max);
}

}  // namespace

nb::object plugin_class(const char* name) {
  return nb::module_::import_("burnish.tensorrt._plugins").attr(name);
}

void require_plugin_class(nb::handle object, const char* name) {
  if (nb::isinstance(object, plugin_class(name))) return;
  throw nb::type_error(nb::str("{!r} is not an {}").format(object, name).c_str());
}

compat::FieldList read_fields(nb::handle fields) {
  compat::FieldList list;
  for (const nb::handle field : nb::iter(fields)) {
    const auto name = nb::cast<std::string>(field.attr("name"));
    const nb::object data = field.attr("data");
    const auto bytes = data.is_none() ? nb::bytes("") : nb::cast<nb::bytes>(data.attr("tobytes")());
    list.add({name.c_str(), data.is_none() ? nullptr : bytes.data(),
              nb::cast<nv::PluginFieldType>(field.attr("type")),
              nb::cast<int32_t>(field.attr("size"))});
  }
  return list;
}

nb::object write_fields(const nv::PluginFieldCollection* fields) {
  nb::list all;
  for (const nv::PluginField& field : compat::fields_of(fields)) {
    nb::object data = nb::none();
    if (field.data != nullptr)
      data = nb::bytes(field.data, compat::field_bytes(field.type, field.length));
    all.append(plugin_class("PluginField")(field.name != nullptr ? field.name : "", data,
                                           nb::cast(field.type)));
  }
  return plugin_class("PluginFieldCollection")(all);
}

ShapeSession::ShapeSession(nv::IExprBuilder& builder)
    : builder_(std::make_shared<nv::IExprBuilder*>(&builder)) {}

nb::object ShapeSession::builder() const { return nb::cast(LentBuilder{builder_}); }

nb::list ShapeSession::write(const nv::DimsExprs* shapes, int32_t count) const {
  nb::list all;
  for (const nv::DimsExprs& shape : std::span(shapes, count)) {
    nb::list sizes;
    for (const nv::IDimensionExpr* size : std::span(shape.d, shape.nbDims))
      sizes.append(LentExpression{{builder_}, size});
    all.append(plugin_class("DimsExprs")(sizes));
  }
  return all;
}

nv::DimsExprs ShapeSession::read(nb::handle shape) const {
  nv::DimsExprs result{};
  for (const nb::handle size : nb::iter(shape)) {
    if (result.nbDims == nv::Dims::MAX_DIMS) throw nb::value_error("a shape has more than 8 axes");
    if (!nb::isinstance<LentExpression>(size))
      throw nb::type_error(nb::str("a size is {!r}, not an IDimensionExpr").format(size).c_str());
    result.d[result.nbDims++] = &nb::cast<const LentExpression&>(size).get();
  }
  return result;
}

void enqueue_in_python(const Kept& plugin, int32_t input_count, int32_t output_count,
                       const nv::PluginTensorDesc* inputs, const nv::PluginTensorDesc* outputs,
                       const void* const* input_data, void* const* output_data, void* workspace,
                       cudaStream_t stream) {
  const auto addresses = [](const void* const* data, int32_t count) {
    nb::list all;
    for (const void* address : std::span(data, count))
      all.append(reinterpret_cast<uintptr_t>(address));
    return all;
  };
  plugin.call("enqueue", listed(inputs, input_count), listed(outputs, output_count),
              addresses(input_data, input_count), addresses(output_data, output_count),
              Address{workspace}, Address{stream});
}

void bind_plugin_values(nb::module_& module) {
  define_enum<nv::PluginFieldType>(module, "PluginFieldType");
  define_enum<nv::PluginCapabilityType>(module, "PluginCapabilityType");
  define_enum<nv::TensorRTPhase>(module, "TensorRTPhase");
  define_enum<nv::PluginCreatorVersion>(module, "PluginCreatorVersion", 1)
      .value("V1_PYTHON", nv::PluginCreatorVersion::kV1_PYTHON);
  bind_expressions(module);
  bind_descriptions(module);
}

}  // namespace burnish::python
