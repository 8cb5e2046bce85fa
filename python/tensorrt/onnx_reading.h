// What OnnxParser and OnnxParserRefitter have in common.
#pragma once

#include <nanobind/stl/filesystem.h>

#include "bindings.h"

namespace burnish::python {

/// Where a model's external data lies beside.
using ModelPath = std::optional<std::filesystem::path>;

inline const char* text_of(const ModelPath& path) { return path ? path->c_str() : nullptr; }

/// A method that takes a model's bytes and its path.
template <class Reader, bool (Reader::*kRead)(const void*, size_t, const char*) noexcept>
bool read_model(Reader& self, Bytes model, const ModelPath& path) {
  return unlocking<kRead>(self, model.data, model.size, text_of(path));
}

template <class Reader>
void def_loading_and_errors(nb::class_<Reader>& type) {
  type.def("load_model_proto", read_model<Reader, &Reader::loadModelProto>, "model"_a,
           "path"_a = nb::none())
      .def(
          "load_initializer",
          [](Reader& self, const char* name, Address data, size_t size) {
            return self.loadInitializer(name, data.pointer, size);
          },
          "name"_a, "data"_a, "size"_a)
      .def_prop_ro("num_errors", &Reader::getNbErrors)
      .def(
          "get_error",
          [](const Reader& self, int index) {
            if (self.getError(index) == nullptr) throw nb::index_error();
            return self.getError(index);
          },
          "index"_a, nb::rv_policy::reference_internal)
      .def("clear_errors", &Reader::clearErrors);
}

}  // namespace burnish::python
