// The module, the lifetimes of its objects, and the exceptions of its callbacks.
#include <chrono>
#include <cstdlib>
#include <map>
#include <unordered_map>

#include "../bindings.h"

namespace burnish::python {
namespace {

std::multimap<Stage, void (*)(nb::module_&)>& parts() {
  static std::multimap<Stage, void (*)(nb::module_&)> registered;
  return registered;
}

/// A dict for each object that holds any. It is no `__dict__`, so that setting an unknown attribute
/// raises. It is never destroyed, since that would need the interpreter.
auto& holdings = *new std::unordered_map<PyObject*, nb::dict>();

int visit_holdings(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (const auto found = holdings.find(self); found != holdings.end())
    Py_VISIT(found->second.ptr());
  return 0;
}

// What was held may be destroyed in turn, so it leaves the table first.
void drop_holdings(void* owner) noexcept {
  const auto dropped = holdings.extract(static_cast<PyObject*>(owner));
}

thread_local Call* current_call = nullptr;

// Taking the lock on every turn of a loop would stall it behind other Python threads.
bool python_wants_to_stop() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point due;
  if (current_call == nullptr) return false;
  if (Call::has_exception()) return true;
  if (Clock::now() < due) return false;
  const bool stops = in_python(true, [] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return false;
  });
  due = Clock::now() + std::chrono::milliseconds(100);
  return stops;
}

}  // namespace

Part::Part(Stage stage, void (*bind)(nb::module_&)) { parts().emplace(stage, bind); }

int32_t api_version() {
  static const bool is_8 = [] {
    const char* const chosen = std::getenv("BURNISH_TENSORRT_API");
    return chosen != nullptr && std::string_view(chosen) == "8";
  }();
  return is_8 ? NV_TENSORRT_VERSION_INT(8, 6, 1) : NV_TENSORRT_VERSION;
}

// The collector breaks a cycle by emptying the dict.
const PyType_Slot kHoldingSlots[] = {{Py_tp_traverse, reinterpret_cast<void*>(visit_holdings)},
                                     {0, nullptr}};

void hold(nb::handle owner, const std::string& key, nb::handle value) {
  nb::dict fresh;
  const auto [entry, is_new] = holdings.try_emplace(owner.ptr(), std::move(fresh));
  const nb::dict values = entry->second;
  if (is_new) NB_CALL(keep_alive_ptr)(NB_CTX, owner.ptr(), owner.ptr(), drop_holdings);
  values[lenient_str(key)] = value;
}

nb::object held(nb::handle owner, const std::string& key) {
  const auto found = holdings.find(owner.ptr());
  if (found == holdings.end()) return nb::none();
  const nb::dict values = found->second;
  const nb::str name = lenient_str(key);
  return values.contains(name) ? nb::object(values[name]) : nb::none();
}

void hold_parent(nb::handle made, nb::handle parent) {
  hold(made, "parent", parent);
  for (const char* key : {"error_recorder", "gpu_allocator"}) hold(made, key, held(parent, key));
}

void def_scope(nb::handle type) {
  type.attr("__enter__") =
      nb::cpp_function([](nb::object self) { return self; }, nb::is_method(),
                       nb::sig("def __enter__(self) -> typing_extensions.Self"));
  type.attr("__exit__") =
      nb::cpp_function([](nb::handle, const nb::args&) {}, nb::is_method(),
                       nb::sig("def __exit__(self, *exception: object) -> None"));
  // Some programs call it themselves.
  type.attr("__del__") = nb::cpp_function([](nb::handle) {}, nb::is_method(), nb::name("__del__"));
}

void def_numbers(nb::handle type) {
  for (const char* name : {"__index__", "__int__"}) {
    type.attr(name) =
        nb::cpp_function([](nb::handle self) { return nb::cast<int64_t>(self.attr("_value_")); },
                         nb::is_method(), nb::name(name));
  }
}

Call::Call(bool raises)
    : outer_(std::exchange(current_call, this)),
      outer_raises_(std::exchange(compat::failure_is_raised(), raises)) {
  compat::take_failure();
}

Call::~Call() {
  current_call = outer_;
  compat::failure_is_raised() = outer_raises_;
}

void Call::finish() {
  const std::optional<Error> failure = compat::take_failure();
  if (exception_) std::rethrow_exception(exception_);
  if (compat::failure_is_raised() && failure) throw Error(*failure);
}

void Call::keep_exception() noexcept {
  if (current_call != nullptr) {
    if (!current_call->exception_) current_call->exception_ = std::current_exception();
    return;
  }
  try {
    throw;
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("a callback of burnish.tensorrt");
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
    PyErr_WriteUnraisable(nullptr);
  }
}

bool Call::is_open() { return current_call != nullptr; }
bool Call::has_exception() { return current_call != nullptr && current_call->exception_; }

nb::str lenient_str(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

}  // namespace burnish::python

// burnish._native, which the package imports first, translates burnish::Error for this module too.
NB_MODULE(_bindings, module) {
  using namespace burnish;
  nanobind::set_leak_warnings(false);
  python::wait_for_threads_at_exit();
  compat::set_stop_check(python::python_wants_to_stop);
  for (const auto& [stage, bind] : python::parts()) bind(module);
}
