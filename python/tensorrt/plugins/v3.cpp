// V3 plugins that are written in Python.
#include <algorithm>

#include "shared.h"

namespace burnish::python {
namespace {

using DynamicDesc = nv::DynamicPluginTensorDesc;

class PythonCore final : public nv::IPluginV3OneCore {
 public:
  explicit PythonCore(nb::handle object)
      : name_(nb::cast<std::string>(object.attr("plugin_name"))),
        version_(nb::cast<std::string>(object.attr("plugin_version"))),
        name_space_(nb::cast<std::string>(object.attr("plugin_namespace"))) {}

  const char* getPluginName() const noexcept override { return name_.c_str(); }
  const char* getPluginVersion() const noexcept override { return version_.c_str(); }
  const char* getPluginNamespace() const noexcept override { return name_space_.c_str(); }

 private:
  std::string name_;
  std::string version_;
  std::string name_space_;
};

void require_length(nb::handle given, int32_t count, const char* method) {
  if (std::cmp_equal(nb::len(given), count)) return;
  throw nb::value_error(nb::str("{} gives {} items, but num_outputs is {}")
                            .format(method, nb::len(given), count)
                            .c_str());
}

class PythonBuild final : public nv::IPluginV3OneBuildV2 {
 public:
  explicit PythonBuild(nb::handle object) : python_(object) {}

  int32_t getNbOutputs() const noexcept override {
    return in_python(-1, [&] { return python_.read<int32_t>("num_outputs"); });
  }

  int32_t getOutputDataTypes(nv::DataType* outputs, int32_t out, const nv::DataType* inputs,
                             int32_t in) const noexcept override {
    return status_of([&] {
      const nb::list types(python_.call("get_output_data_types", listed(inputs, in)));
      require_length(types, out, "get_output_data_types");
      for (int32_t i = 0; i < out; ++i) outputs[i] = nb::cast<nv::DataType>(types[i]);
    });
  }

  int32_t getOutputShapes(const nv::DimsExprs* inputs, int32_t in, const nv::DimsExprs* values,
                          int32_t value_count, nv::DimsExprs* outputs, int32_t out,
                          nv::IExprBuilder& builder) noexcept override {
    return status_of([&] {
      const ShapeSession session(builder);
      const nb::list shapes(python_.call("get_output_shapes", session.write(inputs, in),
                                         session.write(values, value_count), session.builder()));
      require_length(shapes, out, "get_output_shapes");
      for (int32_t i = 0; i < out; ++i) outputs[i] = session.read(shapes[i]);
    });
  }

  bool supportsFormatCombination(int32_t position, const DynamicDesc* tensors, int32_t in,
                                 int32_t out) noexcept override {
    bool supported = false;
    if (failure_ != 0) return false;
    failure_ = status_of([&] {
      supported = static_cast<bool>(nb::bool_(
          python_.call("supports_format_combination", position, listed(tensors, in + out), in)));
    });
    return supported;
  }

  int32_t getAliasedInput(int32_t output) noexcept override {
    int32_t input = -1;
    failure_ |= status_of([&] {
      if (nb::hasattr(python_.get(), "get_aliased_input"))
        input = nb::cast<int32_t>(python_.call("get_aliased_input", output));
    });
    return input;
  }

  int32_t configurePlugin(const DynamicDesc* inputs, int32_t in, const DynamicDesc* outputs,
                          int32_t out) noexcept override {
    if (failure_ != 0) return failure_;
    return status_of([&] {
      python_.call("configure_plugin", listed(inputs, in), listed(outputs, out));
      tactics_ = nb::cast<std::vector<int32_t>>(nb::list(python_.call("get_valid_tactics")));
    });
  }

  int32_t getNbTactics() noexcept override { return static_cast<int32_t>(tactics_.size()); }
  int32_t getValidTactics(int32_t* tactics, int32_t count) noexcept override {
    std::copy_n(tactics_.begin(), std::min(count, getNbTactics()), tactics);
    return 0;
  }

  size_t getWorkspaceSize(const DynamicDesc* inputs, int32_t in, const DynamicDesc* outputs,
                          int32_t out) const noexcept override {
    return in_python(compat::kNoSize, [&] {
      return nb::cast<size_t>(
          python_.call("get_workspace_size", listed(inputs, in), listed(outputs, out)));
    });
  }

 private:
  Kept python_;
  std::vector<int32_t> tactics_;
  /// Of a function that cannot return one. The next that can does.
  int32_t failure_ = 0;
};

class PythonRuntime final : public nv::IPluginV3OneRuntime {
 public:
  explicit PythonRuntime(nb::handle object) : python_(object) {}

  const nv::PluginFieldCollection* getFieldsToSerialize() noexcept override {
    return in_python<const nv::PluginFieldCollection*>(nullptr, [&] {
      fields_ = read_fields(python_.call("get_fields_to_serialize"));
      return fields_.get();
    });
  }

  nv::IPluginV3* attachToContext(nv::IPluginResourceContext* /*context*/) noexcept override {
    // All are alike, and Python may keep this one.
    return in_python<nv::IPluginV3*>(nullptr, [&] {
      return read_v3(python_.call("attach_to_context", compat::PluginResources())).release();
    });
  }

  int32_t setTactic(int32_t tactic) noexcept override {
    return status_of([&] { python_.call("set_tactic", tactic); });
  }

  int32_t onShapeChange(const nv::PluginTensorDesc* inputs, int32_t in,
                        const nv::PluginTensorDesc* outputs, int32_t out) noexcept override {
    input_count_ = in;
    output_count_ = out;
    return status_of(
        [&] { python_.call("on_shape_change", listed(inputs, in), listed(outputs, out)); });
  }

  int32_t enqueue(const nv::PluginTensorDesc* inputs, const nv::PluginTensorDesc* outputs,
                  const void* const* input_data, void* const* output_data, void* workspace,
                  cudaStream_t stream) noexcept override {
    return status_of([&] {
      enqueue_in_python(python_, input_count_, output_count_, inputs, outputs, input_data,
                        output_data, workspace, stream);
    });
  }

 private:
  Kept python_;
  compat::FieldList fields_;
  int32_t input_count_ = 0;
  int32_t output_count_ = 0;
};

class PythonV3 final : public nv::IPluginV3 {
 public:
  PythonV3(nb::handle object, Ending ending) : python(object), ending_(ending) {}
  ~PythonV3() override {
    if (ending_ == Ending::destroys) status_of([&] { python.call("destroy"); });
  }

  nv::APILanguage getAPILanguage() const noexcept override { return nv::APILanguage::kPYTHON; }

  nv::IPluginCapability* getCapabilityInterface(nv::PluginCapabilityType type) noexcept override {
    return in_python<nv::IPluginCapability*>(nullptr, [&]() -> nv::IPluginCapability* {
      if (type == nv::PluginCapabilityType::kCORE) return adapt(core_, type);
      if (type == nv::PluginCapabilityType::kBUILD) return adapt(build_, type);
      return adapt(runtime_, type);
    });
  }

  nv::IPluginV3* clone() noexcept override {
    return in_python<nv::IPluginV3*>(nullptr,
                                     [&] { return read_v3(python.call("clone")).release(); });
  }

  Kept python;

 private:
  template <class Adapter>
  Adapter* adapt(std::optional<Adapter>& adapter, nv::PluginCapabilityType type) {
    if (adapter) return &*adapter;
    const nb::object capability = python.call("get_capability_interface", type);
    // Another thread may have come this way meanwhile.
    if (!adapter && !capability.is_none()) adapter.emplace(capability);
    return adapter ? &*adapter : nullptr;
  }

  Ending ending_;
  std::optional<PythonCore> core_;
  std::optional<PythonBuild> build_;
  std::optional<PythonRuntime> runtime_;
};

}  // namespace

compat::V3Pointer read_v3(nb::handle plugin, Ending ending) {
  if (plugin.is_none()) return nullptr;
  if (nb::isinstance<NativeV3>(plugin))
    return compat::V3Pointer(nb::cast<const NativeV3&>(plugin).plugin->clone());
  require_plugin_class(plugin, "IPluginV3");
  return std::make_unique<PythonV3>(plugin, ending);
}

nb::object write_plugin(nv::IPluginV3& plugin) {
  if (plugin.getAPILanguage() == nv::APILanguage::kPYTHON)
    return nb::borrow(static_cast<const PythonV3&>(plugin).python.get());
  compat::V3Pointer clone(plugin.clone());
  return clone ? nb::cast(NativeV3{{}, std::move(clone)}) : nb::none();
}

}  // namespace burnish::python
