// V2 plugins that are written in Python.
#include <cstring>

#include "shared.h"

namespace burnish::python {
namespace {

class PythonV2 final : public nv::IPluginV2DynamicExt {
 public:
  PythonV2(nb::handle object, Ending ending)
      : python(object),
        ending_(ending),
        type_(python.read<std::string>("plugin_type")),
        version_(python.read<std::string>("plugin_version")),
        name_space_(python.read<std::string>("plugin_namespace")),
        output_count_(python.read<int32_t>("num_outputs")) {}

  int32_t getTensorRTVersion() const noexcept override {
    return nv::impl::versionOf(nv::PluginVersion::kV2_DYNAMICEXT_PYTHON);
  }
  const char* getPluginType() const noexcept override { return type_.c_str(); }
  const char* getPluginVersion() const noexcept override { return version_.c_str(); }
  const char* getPluginNamespace() const noexcept override { return name_space_.c_str(); }
  void setPluginNamespace(const char* name_space) noexcept override {
    name_space_ = name_space;
    note(status_of([&] { python.get().attr("plugin_namespace") = name_space_; }));
  }
  int32_t getNbOutputs() const noexcept override { return output_count_; }

  nv::DimsExprs getOutputDimensions(int32_t output, const nv::DimsExprs* inputs, int32_t count,
                                    nv::IExprBuilder& builder) noexcept override {
    return in_python(nv::DimsExprs{-1, {}}, [&] {
      const ShapeSession session(builder);
      return session.read(python.call("get_output_dimensions", output, session.write(inputs, count),
                                      session.builder()));
    });
  }

  nv::DataType getOutputDataType(int32_t output, const nv::DataType* inputs,
                                 int32_t count) const noexcept override {
    return in_python(static_cast<nv::DataType>(-1), [&] {
      return nb::cast<nv::DataType>(
          python.call("get_output_datatype", output, listed(inputs, count)));
    });
  }

  bool supportsFormatCombination(int32_t position, const nv::PluginTensorDesc* tensors, int32_t in,
                                 int32_t out) noexcept override {
    return failure_ == 0 && in_python(false, [&] {
             failure_ = -1;
             const nb::bool_ supported(python.call("supports_format_combination", position,
                                                   listed(tensors, in + out), in));
             failure_ = 0;
             return static_cast<bool>(supported);
           });
  }

  void configurePlugin(const nv::DynamicPluginTensorDesc* inputs, int32_t in,
                       const nv::DynamicPluginTensorDesc* outputs, int32_t out) noexcept override {
    input_count_ = in;
    failure_ = status_of(
        [&] { python.call("configure_plugin", listed(inputs, in), listed(outputs, out)); });
  }

  size_t getWorkspaceSize(const nv::PluginTensorDesc* inputs, int32_t in,
                          const nv::PluginTensorDesc* outputs,
                          int32_t out) const noexcept override {
    return in_python(compat::kNoSize, [&] {
      return nb::cast<size_t>(
          python.call("get_workspace_size", listed(inputs, in), listed(outputs, out)));
    });
  }

  int32_t initialize() noexcept override {
    if (failure_ != 0) return failure_;
    return in_python(-1, [&] {
      return nb::cast<std::optional<int32_t>>(python.call("initialize")).value_or(0);
    });
  }

  int32_t enqueue(const nv::PluginTensorDesc* inputs, const nv::PluginTensorDesc* outputs,
                  const void* const* input_data, void* const* output_data, void* workspace,
                  cudaStream_t stream) noexcept override {
    if (failure_ != 0) return failure_;
    return status_of([&] {
      enqueue_in_python(python, input_count_, output_count_, inputs, outputs, input_data,
                        output_data, workspace, stream);
    });
  }

  void terminate() noexcept override {
    status_of([&] { python.call("terminate"); });
  }

  size_t getSerializationSize() const noexcept override {
    return in_python(compat::kNoSize, [&] {
      const nb::object given = python.call("serialize");
      const nb::bytes bytes(nb::isinstance<nb::str>(given) ? given.attr("encode")() : given);
      return serialized_.assign(bytes.c_str(), bytes.size()).size();
    });
  }

  void serialize(void* buffer) const noexcept override {
    std::memcpy(buffer, serialized_.data(), serialized_.size());
  }

  nv::IPluginV2DynamicExt* clone() const noexcept override {
    return in_python<nv::IPluginV2DynamicExt*>(nullptr, [&] {
      const nb::object clone = python.call("clone");
      require_plugin_class(clone, "IPluginV2DynamicExt");
      return new PythonV2(clone, Ending::destroys);
    });
  }

  void destroy() noexcept override {
    if (ending_ == Ending::destroys) status_of([&] { python.call("destroy"); });
    delete this;
  }

  Kept python;

 private:
  void note(int32_t status) { failure_ |= status; }

  Ending ending_;
  std::string type_;
  std::string version_;
  std::string name_space_;
  int32_t output_count_;
  int32_t input_count_ = 0;
  /// Of a function that cannot return one. The next that can does.
  int32_t failure_ = 0;
  mutable std::string serialized_;
};

}  // namespace

compat::V2Pointer read_v2(nb::handle plugin, Ending ending) {
  if (plugin.is_none()) return nullptr;
  if (nb::isinstance<NativeV2>(plugin))
    return compat::V2Pointer(nb::cast<const NativeV2&>(plugin).plugin->clone());
  require_plugin_class(plugin, "IPluginV2DynamicExt");
  return compat::V2Pointer(new PythonV2(plugin, ending));
}

nb::object write_plugin(const nv::IPluginV2& plugin) {
  if (plugin.getTensorRTVersion() == nv::impl::versionOf(nv::PluginVersion::kV2_DYNAMICEXT_PYTHON))
    return nb::borrow(static_cast<const PythonV2&>(plugin).python.get());
  compat::V2Pointer clone(plugin.clone());
  return clone ? nb::cast(NativeV2{{}, std::move(clone)}) : nb::none();
}

}  // namespace burnish::python
