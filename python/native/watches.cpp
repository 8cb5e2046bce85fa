// Checks that a PyTorch module is as it was. Each call makes them, and in Python they would take
// longer than a small model does on a GPU.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <cstring>

#include "bindings.h"
#include "burnish/memory_check.h"

namespace burnish::python {
namespace {

/// Calls `visit` on each key and value of a dict, or each item of a list, while it returns true.
bool all_contents(nb::handle container, const auto& visit) {
  if (PyList_Check(container.ptr())) {
    for (Py_ssize_t i = 0; i < NB_LIST_GET_SIZE(container.ptr()); ++i) {
      if (!visit(NB_LIST_GET_ITEM(container.ptr(), i))) return false;
    }
    return true;
  }
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  // Most are empty.
  if (NB_DICT_GET_SIZE(container.ptr()) == 0) return true;
  for (Py_ssize_t position = 0; PyDict_Next(container.ptr(), &position, &key, &value) != 0;) {
    if (!visit(key) || !visit(value)) return false;
  }
  return true;
}

/// Each container, and after it a tuple of its contents.
nb::tuple note_contents(const nb::list& containers) {
  nb::list notes;
  for (const nb::handle container : containers) {
    if (!PyList_Check(container.ptr()) && !PyDict_Check(container.ptr()))
      throw nb::type_error("only lists and dicts can be watched");
    nb::list contents;
    all_contents(container, [&](nb::handle item) { return contents.append(item), true; });
    notes.append(container);
    notes.append(nb::tuple(contents));
  }
  return nb::tuple(notes);
}

/// `are_alike(old, new)` decides where an object has been replaced.
bool contents_are_as_noted(const nb::tuple& notes, nb::handle are_alike) {
  for (size_t i = 0; i + 1 < notes.size(); i += 2) {
    PyObject* const contents = NB_TUPLE_GET_ITEM(notes.ptr(), i + 1);
    const Py_ssize_t count = NB_TUPLE_GET_SIZE(contents);
    Py_ssize_t position = 0;
    const auto matches = [&](PyObject* item) {
      if (position == count) return false;
      PyObject* const old = NB_TUPLE_GET_ITEM(contents, position++);
      return old == item || nb::cast<bool>(call_python(
                                are_alike, nb::make_tuple(nb::handle(old), nb::handle(item))));
    };
    if (!all_contents(NB_TUPLE_GET_ITEM(notes.ptr(), i), matches) || position < count) return false;
  }
  return true;
}

/// `notes` has an owner, a name and a value for each binding. The name is a key if the owner is a
/// dict, and None stands for that dict's length. `missing` is the value of what is not there.
bool bindings_are_as_noted(const nb::tuple& notes, nb::handle missing) {
  for (size_t i = 0; i + 2 < notes.size(); i += 3) {
    PyObject* const owner = NB_TUPLE_GET_ITEM(notes.ptr(), i);
    PyObject* const name = NB_TUPLE_GET_ITEM(notes.ptr(), i + 1);
    PyObject* const noted = NB_TUPLE_GET_ITEM(notes.ptr(), i + 2);
    if (name == Py_None) {
      if (PyDict_Size(owner) != PyLong_AsSsize_t(noted)) return false;
    } else if (PyDict_Check(owner)) {
      PyObject* const value = PyDict_GetItem(owner, name);
      if ((value != nullptr ? value : missing.ptr()) != noted) return false;
    } else if (!nb::getattr(owner, name, missing).is(noted)) {
      return false;
    }
  }
  return true;
}

/// A copy of stretches of memory that belong to some objects, which it does not keep alive.
class MemoryWatch {
 public:
  /// An address and a size.
  using Stretch = std::pair<uintptr_t, size_t>;

  /// Each stretch must exist for as long as the objects do, and those before it are unchanged.
  MemoryWatch(const nb::list& objects, std::vector<Stretch> stretches)
      : stretches_(std::move(stretches)) {
    for (const nb::handle object : objects) objects_.push_back(object.ptr());
    for (const auto& [address, bytes] : stretches_)
      copy_.append(static_cast<const char*>(to_pointer(address)), bytes);
  }

  bool is_unchanged(const nb::list& objects) const {
    size_t position = 0;
    const auto is_same = [&](PyObject* item) { return objects_[position++] == item; };
    if (objects.size() != objects_.size() || !all_contents(objects, is_same)) return false;
    const char* copy = copy_.data();
    for (const auto& [address, bytes] : stretches_) {
      if (std::memcmp(to_pointer(address), copy, bytes) != 0) return false;
      copy += bytes;
    }
    return true;
  }

 private:
  std::vector<PyObject*> objects_;
  std::vector<Stretch> stretches_;
  std::string copy_;
};

/// An address, whether that is on the host, and what it should hold.
using Checked =
    std::tuple<uintptr_t, bool, nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>>;

void make_memory_check(MemoryCheck* check, const std::vector<Checked>& given,
                       std::optional<int> gpu) {
  std::vector<MemoryCheck::Stretch> stretches;
  for (const auto& [address, is_on_host, contents] : given) {
    stretches.push_back({to_pointer(address), is_on_host ? Location::host : Location::device,
                         std::as_bytes(std::span(contents.data(), contents.size()))});
  }
  const Unlocked unlocked;
  new (check) MemoryCheck(stretches, gpu);
}

bool check_after_run(const MemoryCheck& check, uintptr_t stream,
                     const std::vector<MemoryWatch::Stretch>& outputs, bool was_idle) {
  std::vector<std::span<std::byte>> spans;
  for (const auto& [address, bytes] : outputs)
    spans.emplace_back(static_cast<std::byte*>(to_pointer(address)), bytes);
  const Unlocked unlocked;
  return check.after_run(to_pointer(stream), spans, was_idle);
}

}  // namespace

void define_watches(nb::module_& module) {
  module.def("note_contents", note_contents);
  module.def("contents_are_as_noted", contents_are_as_noted);
  module.def("bindings_are_as_noted", bindings_are_as_noted);
  nb::class_<MemoryCheck>(module, "MemoryCheck")
      .def("__init__", make_memory_check, nb::arg(), nb::arg().none())
      .def("is_unchanged", &MemoryCheck::is_unchanged, nb::call_guard<Unlocked>())
      .def(
          "before_run",
          [](const MemoryCheck& check, uintptr_t stream) {
            return check.before_run(to_pointer(stream));
          },
          nb::call_guard<Unlocked>())
      .def("after_run", check_after_run)
      .def("take_spoiled", &MemoryCheck::take_spoiled);
  nb::class_<MemoryWatch>(module, "MemoryWatch")
      .def(nb::init<const nb::list&, std::vector<MemoryWatch::Stretch>>())
      .def("is_unchanged", &MemoryWatch::is_unchanged);
}

}  // namespace burnish::python
