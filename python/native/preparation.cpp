#include "bindings.h"
#include "burnish/calibration.h"
#include "burnish/interop.h"
#include "burnish/model.h"

namespace burnish::python {
namespace {

using Scales = std::map<std::string, float>;

nb::bytes to_bytes(std::string_view contents) {
  return nb::bytes(contents.data(), contents.size());
}

nb::dict to_dict(const Scales& scales) {
  nb::dict dict;
  for (const auto& [name, scale] : scales) dict[to_str(name)] = scale;
  return dict;
}

/// Each node's operator and outputs.
nb::list read_nodes(const nb::bytes& path) {
  const OnnxModel model = [file = to_string(path)] {
    const Unlocked unlocked;
    return OnnxModel::read(file);
  }();
  nb::list nodes;
  for (const OnnxNode& node : model.nodes())
    nodes.append(nb::make_tuple(to_str(node.op_type), to_list(node.outputs)));
  return nodes;
}

nb::dict find_scales(const Engine& engine, const nb::callable& next_batch, int method,
                     std::optional<double> tolerance, nb::handle progress) {
  nb::object current;
  const auto next = [&]() -> std::optional<Batch> {
    const Locked locked;
    current = call_python(next_batch);
    if (current.is_none()) return std::nullopt;
    Batch batch;
    for (const auto [name, tensor] : nb::cast<nb::dict>(current))
      batch[nb::cast<std::string>(name)] = nb::cast<const InputTensor&>(tensor).view();
    return batch;
  };
  Scales scales;
  {
    const Unlocked unlocked;
    scales = calibrate(engine, next, static_cast<CalibrationMethod>(method),
                       tolerance.value_or(kCalibrationTolerance), progress_to(progress));
  }
  return to_dict(scales);
}

}  // namespace

void define_preparation(nb::module_& module) {
  module.def("newest_opset", [](const std::string& domain) { return newest_opset(domain); });
  module.def("read_nodes", read_nodes);
  module.def("calibrate", find_scales, nb::arg(), nb::arg(), nb::arg(),
             nb::arg("tolerance") = nb::none(), nb::arg("progress") = nb::none());
  module.def("read_calibration_cache", [](const nb::bytes& path) {
    return to_dict(read_calibration_cache(to_string(path)));
  });
  module.def("model_files", [](const nb::bytes& path) {
    nb::list paths;
    for (const std::string& file : model_files(to_string(path))) paths.append(to_bytes(file));
    return paths;
  });
  module.def("external_data_file", [](const nb::bytes& path, const nb::bytes& location) {
    return to_bytes(external_data_file(to_string(path), to_string(location)));
  });
  module.def(
      "write_calibration_cache", [](const nb::bytes& path, const Scales& scales, int method) {
        write_calibration_cache(to_string(path), scales, static_cast<CalibrationMethod>(method));
      });
  module.def("current_device", [] { return from_device(current_device()); });
}

}  // namespace burnish::python
