// Models whose weights are in memory, and the engine cache.
#include "burnish/embedding.h"

#include "bindings.h"

namespace burnish::python {
namespace {

using Arrays = std::map<std::string, nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>>;

/// The caller must never change the arrays, since an engine shares them.
ModelInMemory in_memory(const nb::bytes& onnx, const Arrays& data) {
  // An array takes the GIL by itself as it is released.
  ModelInMemory model{to_string(onnx), {}, std::make_shared<const Arrays>(data)};
  for (const auto& [location, array] : data)
    model.data[location] = std::as_bytes(std::span(array.data(), array.size()));
  return model;
}

}  // namespace

void define_embedding(nb::module_& module) {
  module.def("check_import", [](const nb::bytes& onnx, const Arrays& data) {
    const ModelInMemory model = in_memory(onnx, data);
    const Unlocked unlocked;
    check_import(model);
  });
  module.def(
      "build_cached",
      [](const nb::bytes& onnx, const Arrays& data, BuildOptions options, std::optional<int> gpu,
         const nb::bytes& folder) {
        const ModelInMemory model = in_memory(onnx, data);
        const std::string cache = to_string(folder);
        options.device = gpu ? Device{Device::Kind::gpu, *gpu} : Device{Device::Kind::cpu};
        options.progress = progress_to(nb::handle(Py_None));
        const Unlocked unlocked;
        return build_cached(model, options, cache);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("find_in_engine_cache", [](const nb::bytes& key, const nb::bytes& folder) {
    const std::string found = find_in_engine_cache(view_of(key), to_string(folder));
    return nb::bytes(found.data(), found.size());
  });
  module.def("user_cache_folder", [] {
    const std::string folder = user_cache_folder();
    return nb::bytes(folder.data(), folder.size());
  });
  module.def("add_to_engine_cache",
             [](const nb::bytes& key, const nb::bytes& contents, const nb::bytes& folder) {
               add_to_engine_cache(view_of(key), view_of(contents), to_string(folder));
             });
}

}  // namespace burnish::python
