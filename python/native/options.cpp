// BuildOptions, from keywords.
#include "bindings.h"
#include "burnish/interop.h"

namespace burnish::python {
namespace {

/// Types and formats are names, a range is three shapes, and text may be the bytes of a path.
template <class Value>
Value to_option(nb::handle given) {
  if constexpr (std::is_same_v<Value, bool>) {
    return static_cast<bool>(nb::bool_(given));
  } else if constexpr (std::is_same_v<Value, DataType>) {
    return type_named(nb::cast<std::string>(given));
  } else if constexpr (std::is_same_v<Value, Format>) {
    return format_named(nb::cast<std::string>(given));
  } else if constexpr (std::is_same_v<Value, ShapeRange>) {
    const auto shapes = nb::cast<std::vector<Dims>>(given);
    return {shapes.at(0), shapes.at(1), shapes.at(2)};
  } else if constexpr (std::is_same_v<Value, std::string>) {
    return nb::isinstance<nb::bytes>(given) ? to_string(nb::borrow<nb::bytes>(given))
                                            : nb::cast<std::string>(given);
  } else if constexpr (requires { typename Value::mapped_type; }) {
    Value entries;
    for (const auto [name, value] : nb::cast<nb::dict>(given))
      entries[nb::cast<std::string>(name)] = to_option<typename Value::mapped_type>(value);
    return entries;
  } else if constexpr (std::ranges::range<Value>) {
    Value list;
    for (const nb::handle each : given) list.push_back(to_option<typename Value::value_type>(each));
    return list;
  } else {
    return nb::cast<Value>(given);
  }
}

BuildOptions to_options(const nb::kwargs& given) {
  BuildOptions options;
  size_t known = 0;
  for_each_build_option([&]<class Value>(Value BuildOptions::* member, const OptionInfo& info) {
    const std::string name(info.name);
    if (!given.contains(name.c_str())) return;
    ++known;
    try {
      options.*member = to_option<Value>(given[name.c_str()]);
    } catch (const nb::cast_error&) {
      throw nb::type_error((name + " has the wrong type, or is out of range").c_str());
    }
  });
  if (known != given.size()) throw nb::type_error("a keyword is not one of BuildOptions.names");
  return options;
}

}  // namespace

void define_options(nb::module_& module) {
  std::vector<std::string_view> names;
  for_each_build_option([&](auto, const OptionInfo& info) { names.push_back(info.name); });
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def("__init__", [](BuildOptions* self,
                          const nb::kwargs& given) { new (self) BuildOptions(to_options(given)); })
      .def("flags", build_flags)
      .attr("names") = names;
  module.def("best_match", best_match);
}

}  // namespace burnish::python
