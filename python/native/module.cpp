// burnish._native: a thin layer over the C++ API. The Python API is written on top of it.

#include <functional>

#include "bindings.h"
#include "burnish/batching.h"
#include "burnish/embedding.h"
#include "burnish/interop.h"

namespace burnish::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("burnish._error").attr("Error");
    const nb::object value = call_python(
        type,
        nb::make_tuple(to_str(error.cause()), to_str(error.remedy()), to_str(error.subject())));
    PyErr_SetObject(type.ptr(), value.ptr());
  }
}

void log_to(nb::handle emit, Severity severity, std::string_view message) {
  if (Py_IsInitialized() == 0) return;
  const Locked locked;
  try {
    call_python(emit, nb::make_tuple(static_cast<int>(severity), to_str(message)));
  } catch (nb::python_error& error) {
    // A Ctrl-C that lands in a log handler is raised again at the next check for one.
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();
    } else {
      error.discard_as_unraisable("a log handler");
    }
  }
}

/// `sink`, which may be None, must outlive the engine and its contexts.
Log log_through(nb::handle sink) {
  return sink.is_none() ? Log() : Log{std::bind_front(log_to, sink), Severity::verbose};
}

/// `model` is the bytes of a path or of a file.
Engine build(const nb::bytes& model, bool is_path, BuildOptions options, nb::handle device,
             nb::handle progress, nb::handle log) {
  options.device = to_device(device);
  options.progress = progress_to(progress);
  options.log = log_through(log);
  const std::string_view contents = view_of(model);
  const Unlocked unlocked;
  return is_path ? Engine::build(std::string(contents), options)
                 : Engine::build(std::as_bytes(std::span(contents)), options);
}

/// `source` is the bytes of a path, or an array that holds a file.
Engine load(nb::handle source, nb::handle device, bool allow_replan, nb::handle progress,
            nb::handle log) {
  const LoadOptions options{to_device(device), allow_replan, progress_to(progress),
                            log_through(log)};
  if (nb::isinstance<nb::bytes>(source)) {
    const std::string path = to_string(nb::borrow<nb::bytes>(source));
    const Unlocked unlocked;
    return Engine::load(path, options);
  }
  const auto contents = nb::cast<nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>>(source);
  const Unlocked unlocked;
  return Engine::load(std::as_bytes(std::span(contents.data(), contents.size())), options);
}

nb::bytes serialize(const Engine& engine) {
  std::vector<std::byte> contents;
  {
    const Unlocked unlocked;
    contents = engine.serialize();
  }
  return nb::bytes(contents.data(), contents.size());
}

/// `check`, which may be None, may raise to stop the run.
void run(Context& context, nb::handle check, bool to_host) {
  bring_outputs_to_host(context, to_host);
  context.set_interrupt_check(occasional_check(check));
  const Unlocked unlocked;
  context.run();
}

template <void (*Start)(Context&, void*)>
void start_on(Context& context, uintptr_t stream) {
  context.set_interrupt_check(occasional_check());
  const Unlocked unlocked;
  Start(context, to_pointer(stream));
}

std::vector<double> profile(Context& context) {
  bring_outputs_to_host(context, false);
  context.set_interrupt_check(occasional_check());
  const Unlocked unlocked;
  return context.profile();
}

void define_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def("save",
           [](const Engine& engine, const nb::bytes& path) {
             const std::string file = to_string(path);
             const Unlocked unlocked;
             engine.save(file);
           })
      .def("serialize", serialize)
      .def("profile_count", &Engine::profile_count)
      .def("inputs",
           [](const Engine& engine, size_t profile) { return describe(engine.inputs(profile)); })
      .def("outputs", [](const Engine& engine) { return describe(engine.outputs()); })
      .def("layers",
           [](const Engine& engine) {
             nb::list layers;
             for (const LayerInfo& layer : engine.layers()) {
               layers.append(nb::make_tuple(to_str(layer.name), layer.tactic));
             }
             return layers;
           })
      .def("overflowed_nodes",
           [](const Engine& engine) { return to_list(engine.overflowed_nodes()); })
      .def("device", [](const Engine& engine) { return from_device(engine.device()); })
      .def("arena_bytes", &Engine::arena_bytes)
      .def(
          "create_context",
          [](const Engine& engine, bool with_arena) {
            return with_arena ? engine.create_context() : engine.create_context_without_arena();
          },
          nb::call_guard<Unlocked>(), nb::keep_alive<0, 1>());
}

void define_context(nb::module_& module) {
  nb::class_<Context>(module, "Context")
      .def("stream",
           [](const Context& context) { return reinterpret_cast<uintptr_t>(context.stream()); })
      .def("set_input",
           [](Context& context, std::string_view name, const InputTensor& tensor) {
             context.set_input(name, tensor.view(), tensor.location());
             if (const std::optional<void*> stream = tensor.stream()) run_after(context, *stream);
           })
      .def("use_profile", &Context::use_profile)
      .def("set_output", [](Context& context, std::string_view name, uintptr_t address,
                            size_t bytes) { context.set_output(name, to_pointer(address), bytes); })
      .def("set_output_over",
           [](Context& context, std::string_view name, const InputTensor& tensor) {
             context.set_output(name, const_cast<void*>(tensor.view().data),
                                byte_count(tensor.view()), tensor.location());
           })
      .def("set_arena", [](Context& context, uintptr_t address,
                           size_t bytes) { context.set_arena(to_pointer(address), bytes); })
      .def("enqueue", start_on<enqueue_in_current_context>)
      .def("run_on", start_on<run_in_current_context>)
      .def("take_error",
           [](Context& context) {
             const std::optional<Error> error = context.take_error();
             return error ? to_str(error->what()) : nb::none();
           })
      .def("run", run, nb::arg().none(), nb::arg() = false)
      .def("profile", profile)
      .def("expected_shape", &Context::output_shape)
      .def("output_shape",
           [](const Context& context, std::string_view name) { return context.output(name).shape; })
      .def("read_output",
           [](Context& context, std::string_view name,
              const nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>& bytes) {
             const Unlocked unlocked;
             context.read_output(name, bytes.data());
           })
      .def("keep_bytes",
           [](Context& context, std::string_view name) {
             return export_bytes(context.output(name), context.keep_output(name));
           })
      .def("keep_tensor", [](Context& context, std::string_view name, const Engine& engine) {
        return export_tensor(context.output(name), context.keep_output(name), engine.device());
      });
}

void define_batching(nb::module_& module) {
  nb::class_<Batching>(module, "Batching")
      .def("obstacle", [](const Batching& batching) { return to_str(batching.obstacle); })
      .def("covers", [](const Batching& batching, const std::vector<Dims>& shapes) {
        return batching.covers(shapes);
      });
  module.def("analyze_batching", analyze_batching, nb::call_guard<Unlocked>());
}

void define_module(nb::module_& module) {
  using nb::literals::operator""_a;
  // Engines in global variables are often still alive when the interpreter ends.
  nb::set_leak_warnings(false);
  wait_for_threads_at_exit();
  nb::register_exception_translator(translate_error);
  nb::class_<InputTensor>(module, "InputTensor")
      .def(nb::init<nb::ndarray<nb::ro>, const std::optional<std::string>&>(), "array"_a,
           "type"_a.none())
      .def(nb::init<uintptr_t, std::string_view, Dims, bool>())
      .def_static("exchanged", &InputTensor::exchanged, nb::arg().none(), nb::arg().none())
      .def("is_copy", &InputTensor::is_copy)
      .def("shape", [](const InputTensor& tensor) { return tensor.view().shape; });
  define_context(module);
  define_engine(module);
  define_batching(module);
  define_options(module);
  define_refit(module);
  define_preparation(module);
  define_embedding(module);
  define_watches(module);
  define_generator(module);
  module.def("version", version);
  module.def("build", build, "model"_a, "is_path"_a, "options"_a, "device"_a.none(),
             "progress"_a.none(), "log"_a.none(), nb::keep_alive<0, 6>());
  module.def("load_plugins", [](const nb::bytes& path) { load_plugins(to_string(path)); });
  module.def("load", load, "source"_a, "device"_a.none(), "allow_replan"_a, "progress"_a.none(),
             "log"_a.none(), nb::keep_alive<0, 5>());
  // `emit` is a function of a module, which lives until `log_to_stderr` is called at exit.
  module.def("log_to_python", [](nb::handle emit, int level) {
    set_log_sink(std::bind_front(log_to, emit), static_cast<Severity>(level));
  });
  module.def("log_to_stderr", [] { set_log_sink({}, Severity::warning); });
}

}  // namespace
}  // namespace burnish::python

NB_MODULE(_native, module) { burnish::python::define_module(module); }
