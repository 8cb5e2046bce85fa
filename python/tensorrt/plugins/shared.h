// Plugins between the two languages. One that is written in Python gets an adapter in C++, and one
// that is written in C++ a handle in Python. Neither is ever wrapped twice.
#pragma once

#include "../bindings.h"
#include "nvinfer/plugins/adapters.h"
#include "nvinfer/plugins/fields.h"

namespace burnish::python {

/// A class of burnish.tensorrt._plugins.
nb::object plugin_class(const char* name);
/// Throws a TypeError unless `object` is an instance of that class.
void require_plugin_class(nb::handle object, const char* name);

/// An object that an adapter keeps alive. Any thread may let go of it.
class Kept {
 public:
  explicit Kept(nb::handle object) : object_(object.inc_ref()) {}
  Kept(const Kept&) = delete;
  Kept& operator=(const Kept&) = delete;
  ~Kept() {
    in_python(false, [&] { return object_.dec_ref().is_valid(); });
  }

  nb::handle get() const { return object_; }
  template <class Value>
  Value read(const char* attribute) const {
    return nb::cast<Value>(object_.attr(attribute));
  }
  template <class... Arguments>
  nb::object call(const char* method, Arguments&&... arguments) const {
    return call_method(object_, method, std::forward<Arguments>(arguments)...);
  }

 private:
  nb::handle object_;
};

/// 0 if `work` ran under Python's lock and raised nothing.
template <class Work>
int32_t status_of(Work work) noexcept {
  return in_python(-1, [&] {
    work();
    return 0;
  });
}

template <class Item>
std::vector<Item> listed(const Item* items, int32_t count) {
  return {items, items + count};
}

compat::FieldList read_fields(nb::handle fields);
nb::object write_fields(const nv::PluginFieldCollection* fields);

/// Lends a builder and its expressions to Python, which may keep them past their end.
class ShapeSession {
 public:
  using Builder = std::shared_ptr<nv::IExprBuilder*>;

  explicit ShapeSession(nv::IExprBuilder& builder);
  ShapeSession(const ShapeSession&) = delete;
  ShapeSession& operator=(const ShapeSession&) = delete;
  ~ShapeSession() { *builder_ = nullptr; }

  nb::object builder() const;
  nb::list write(const nv::DimsExprs* shapes, int32_t count) const;
  nv::DimsExprs read(nb::handle shape) const;

 private:
  Builder builder_;
};

/// The arguments of `enqueue`.
void enqueue_in_python(const Kept& plugin, int32_t input_count, int32_t output_count,
                       const nv::PluginTensorDesc* inputs, const nv::PluginTensorDesc* outputs,
                       const void* const* input_data, void* const* output_data, void* workspace,
                       cudaStream_t stream);

template <class Plugin>
struct NativePlugin {
  /// The plugin may point into what it was made from.
  std::shared_ptr<compat::FieldList> fields;
  std::shared_ptr<Plugin> plugin;
};
using NativeV2 = NativePlugin<nv::IPluginV2>;
using NativeV3 = NativePlugin<nv::IPluginV3>;

/// Whether the end of an adapter calls the object's `destroy`.
enum class Ending : uint8_t { destroys, spares };
/// An adapter, a clone of a plugin in C++, or null for None.
compat::V2Pointer read_v2(nb::handle plugin, Ending ending = Ending::destroys);
compat::V3Pointer read_v3(nb::handle plugin, Ending ending = Ending::destroys);
/// The object behind an adapter, or else a handle of a clone.
nb::object write_plugin(const nv::IPluginV2& plugin);
nb::object write_plugin(nv::IPluginV3& plugin);

/// An adapter is never freed, since an engine on another thread may be using it.
nv::IPluginCreatorInterface* adapt_creator(nb::handle creator);
/// Null for an object of Python's that has had no adapter.
nv::IPluginCreatorInterface* known_creator(nb::handle creator);
nb::object write_creator(nv::IPluginCreatorInterface* creator);

void bind_plugin_values(nb::module_& module);
void bind_native_plugins(nb::module_& module);
void bind_native_creators(nb::module_& module);

}  // namespace burnish::python
