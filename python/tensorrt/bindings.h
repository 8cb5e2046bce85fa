// What the files of burnish.tensorrt._bindings share. TensorRT's rules are in compat/nvinfer.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>

#include "casters.h"
#include "native/gil.h"
#include "nvinfer/common.h"
#include "nvinfer/enum_names.h"

namespace burnish::python {

using nb::literals::operator""_a;

/// A base class, or the type of a default argument, must be bound in an earlier stage or call.
enum class Stage : uint8_t { basics, runtime, plugins, network, builder, extras };

/// A global one has the module call `bind` as it is imported.
struct Part {
  Part(Stage stage, void (*bind)(nb::module_& module));
};

/// The NV_TENSORRT_VERSION that the module stands for.
int32_t api_version();
/// Clients probe with `hasattr`, so the names of TensorRT 8 are bound only if this holds.
inline bool api8() { return api_version() < 9000; }

// Classes and lifetimes

/// Keeps `value` alive while `owner` is, in place of the last under that key. Unlike with
/// `keep_alive`, a cycle through it is collected. `owner` is of a class from `define_class`.
void hold(nb::handle owner, const std::string& key, nb::handle value);
/// None if it holds nothing under that key.
nb::object held(nb::handle owner, const std::string& key);

template <class T>
using Owned = nb::typed<nb::object, std::optional<T*>>;

/// Has `made` hold `parent`, under that key, and the callbacks that it takes over from it.
void hold_parent(nb::handle made, nb::handle parent);

/// Hands a new object, or None, to Python. It holds its maker, if that is given.
template <class T>
Owned<T> owned(T* made, nb::handle parent = {}) {
  nb::object object = nb::cast(made, nb::rv_policy::take_ownership);
  if (made != nullptr && parent.is_valid()) hold_parent(object, parent);
  return Owned<T>(std::move(object));
}

extern const PyType_Slot kHoldingSlots[];
/// For `with`. Leaving the block frees nothing, since what was made in it may still be used.
void def_scope(nb::handle type);

template <class T, class... Bases, class... Extra>
nb::class_<T, Bases...> define_class(nb::handle scope, const char* name, const Extra&... extra) {
  nb::class_<T, Bases...> type(scope, name, nb::type_slots(kHoldingSlots),
                               nb::is_weak_referenceable(), extra...);
  if constexpr (sizeof...(Bases) == 0) def_scope(type);
  return type;
}

/// Members convert to integers, but equal none: callers look up mixed kinds in one dict.
void def_numbers(nb::handle type);

/// With each enumerator under `limit`, by its first name. Add any second name with `value`.
template <class Enum, class... Extra>
nb::enum_<Enum> define_enum(nb::handle scope, const char* name, size_t limit = compat::kEnumLimit,
                            const Extra&... extra) {
  nb::enum_<Enum> type(scope, name, extra...);
  for (size_t number = 0; number < limit; ++number) {
    const std::string member = compat::enum_name(static_cast<Enum>(number));
    if (!member.empty()) type.value(member.c_str(), static_cast<Enum>(number));
  }
  def_numbers(type);
  return type;
}

/// A property that holds a Python object, and gives its adapter to `set`.
template <class Interface, class Class, class Set>
void def_callback(Class& type, const char* name, Set set) {
  using T = typename Class::Type;
  type.def_prop_rw(
      name,
      [name](nb::handle_t<T> self) { return std::optional(Callback<Interface>{held(self, name)}); },
      [name, set](nb::pointer_and_handle<T> self, const Callback<Interface>& callback) {
        (self.p->*set)(callback.adapter);
        hold(self.h, name, callback.object);
      },
      nb::for_setter(nb::arg("value").none()));
}

template <class Class>
void def_error_recorder(Class& type) {
  def_callback<nv::IErrorRecorder>(type, "error_recorder", &Class::Type::setErrorRecorder);
}

// Calls, in both directions

/// One call from Python into the library. A callback's exception stops the work, and waits here.
class Call {
 public:
  explicit Call(bool raises);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  /// Throws a callback's exception, or else the library's first failure if it `raises`.
  void finish();
  /// From a `catch`. Where the thread is in no call, the exception is printed.
  static void keep_exception() noexcept;
  static bool has_exception();
  /// Whether this thread is in one.
  static bool is_open();

 private:
  Call* outer_;
  bool outer_raises_;
  std::exception_ptr exception_;
};

enum class Failure : uint8_t { returned, raised };

template <class Work>
auto call_library(Failure failure, Work work) {
  Call call(failure == Failure::raised);
  if constexpr (std::is_void_v<decltype(work())>) {
    work();
    call.finish();
  } else {
    auto result = work();
    call.finish();
    return result;
  }
}

/// The result of `work`. If the library reported a failure meanwhile, that is raised.
template <class Work>
auto or_raise(Work work) {
  return call_library(Failure::raised, work);
}

/// The result of `work`, during which other threads may run Python.
template <class Work>
auto unlocked(Work work, Failure failure = Failure::returned) {
  return call_library(failure, [&] {
    const Unlocked released;
    return work();
  });
}

template <auto Method, class = decltype(Method)>
struct Wrapped;

template <auto Method, class Result, class T, class... Arguments>
struct Wrapped<Method, Result (T::*)(Arguments...) noexcept> {
  static Result raising(T& self, Arguments... arguments) {
    return or_raise([&] { return (self.*Method)(arguments...); });
  }
  static Result unlocking(T& self, Arguments... arguments) {
    return unlocked([&] { return (self.*Method)(arguments...); });
  }
};

template <auto Method, class Result, class T, class... Arguments>
struct Wrapped<Method, Result (T::*)(Arguments...) const noexcept>
    : Wrapped<Method, Result (T::*)(Arguments...) noexcept> {};

/// A method as a function to bind, through `or_raise` or `unlocked`.
template <auto Method>
constexpr auto raising = &Wrapped<Method>::raising;
template <auto Method>
constexpr auto unlocking = &Wrapped<Method>::unlocking;

/// For a callback that may not throw: the result of `work` under Python's lock, or else `failure`.
template <class Result, class Work>
Result in_python(Result failure, Work work) noexcept {
  try {
    const Locked locked;
    try {
      return work();
    } catch (const std::exception&) {
      Call::keep_exception();
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the interpreter has ended.
  }
  return failure;
}

/// Calls a method, in a way that survives the interpreter's end.
template <class... Arguments>
nb::object call_method(nb::handle object, const char* name, Arguments&&... arguments) {
  return call_python(object.attr(name), nb::make_tuple(std::forward<Arguments>(arguments)...));
}

/// Names come from models, and need not be UTF-8.
nb::str lenient_str(std::string_view text);

}  // namespace burnish::python
