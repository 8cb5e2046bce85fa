// What the files of burnish._native share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "gil.h"
#include "tensors.h"

namespace burnish::python {

// Names come from the model, and need not be UTF-8.
inline nb::object to_str(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

inline nb::list to_list(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_str(text));
  return list;
}

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline std::string to_string(const nb::bytes& bytes) { return std::string(view_of(bytes)); }

/// None, a GPU's number, "cpu" or "reference".
inline Device to_device(nb::handle device) {
  if (device.is_none()) return {};
  if (nb::isinstance<nb::int_>(device)) return {Device::Kind::gpu, nb::cast<int>(device)};
  return {nb::cast<std::string>(device) == "cpu" ? Device::Kind::cpu : Device::Kind::reference};
}

inline nb::object from_device(Device device) {
  if (device.kind == Device::Kind::gpu) return nb::int_(device.index);
  return nb::str(device.kind == Device::Kind::cpu ? "cpu" : "reference");
}

inline nb::list describe(const std::vector<TensorInfo>& tensors) {
  nb::list described;
  for (const TensorInfo& info : tensors) {
    described.append(nb::make_tuple(to_str(info.name), name_of(info.type), info.shape,
                                    info.range.min, info.range.opt, info.range.max,
                                    info_of(info.layout.format).name, info.layout.scale));
  }
  return described;
}

inline void raise_pending_signals() {
  const Locked locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// An interrupt check. Taking the GIL on every turn of a loop would stall it behind other threads.
inline std::function<void()> occasional_check(nb::handle check = {}) {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPeriod(100);
  return [check, due = Clock::now() + kPeriod]() mutable {
    if (Clock::now() < due) return;
    const Locked locked;
    raise_pending_signals();
    if (check && !check.is_none()) call_python(check);
    due = Clock::now() + kPeriod;
  };
}

/// `callback`, which may be None, must outlive the result.
inline Progress progress_to(nb::handle callback) {
  return [callback](std::string_view phase, size_t done, size_t total) {
    raise_pending_signals();
    const Locked locked;
    if (!callback.is_none()) call_python(callback, nb::make_tuple(phase, done, total));
  };
}

void define_options(nb::module_& module);
void define_refit(nb::module_& module);
/// What surrounds a build: models, calibration, caches and the current device.
void define_preparation(nb::module_& module);
void define_embedding(nb::module_& module);
void define_watches(nb::module_& module);
void define_generator(nb::module_& module);

}  // namespace burnish::python
