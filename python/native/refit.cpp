// Refitting, and stripped engines.
#include "burnish/refit.h"

#include "bindings.h"

namespace burnish::python {
namespace {

using Scales = std::optional<std::map<std::string, float>>;

nb::list describe_weights(const Engine& engine) {
  constexpr std::array kKinds{"initializer", "constant", "copy"};
  nb::list described;
  for (const WeightInfo& info : list_weights(engine)) {
    described.append(
        nb::make_tuple(to_str(info.name), name_of(info.type), nb::tuple(nb::cast(info.shape)),
                       kKinds.at(static_cast<size_t>(info.kind)), info.strippable, info.missing));
  }
  return described;
}

nb::tuple read_weight(const Engine& engine, const std::string& name) {
  const Weight weight = read_weights(engine, {name}).at(name);
  const auto& [type, shape, data] = weight.tensor;
  const std::shared_ptr<void> memory(weight.owner, const_cast<void*>(data));
  return nb::make_tuple(export_bytes(weight.tensor, memory), name_of(type), shape);
}

void refit_tensors(const Engine& engine, const std::map<std::string, InputTensor>& tensors,
                   const Scales& scales, nb::handle progress) {
  NamedWeights weights;
  for (const auto& [name, tensor] : tensors) weights[name] = {tensor.view(), tensor.location()};
  const RefitOptions options{.scales = scales, .progress = progress_to(progress)};
  const Unlocked unlocked;
  refit(engine, weights, options);
}

void refit_file(const Engine& engine, const nb::bytes& source, bool is_path, const Scales& scales,
                nb::handle progress) {
  const std::string_view given = view_of(source);
  const RefitOptions options{.scales = scales, .progress = progress_to(progress)};
  const Unlocked unlocked;
  if (is_path) return refit_from_file(engine, std::string(given), options);
  refit_from_file(engine, std::as_bytes(std::span(given)), options);
}

}  // namespace

void define_refit(nb::module_& module) {
  module.def("list_weights", describe_weights);
  module.def("read_weight", read_weight);
  module.def("refit", refit_tensors, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("refit_from_file", refit_file, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg().none());
  module.def("save_stripped", [](const Engine& engine, const nb::bytes& path,
                                 const std::vector<std::string>& names) {
    const std::string file = to_string(path);
    const Unlocked unlocked;
    save_stripped(engine, file, names);
  });
}

}  // namespace burnish::python
