// The loop that generates tokens.
#include "burnish/generator.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <array>

#include "bindings.h"

namespace burnish::python {
namespace {

using Features = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using Sizes = std::tuple<int64_t, int64_t, int64_t, std::optional<int64_t>>;

/// With `contents`, the path only says where the external data is.
Engine build_for_generator(bool is_encoder, const nb::bytes& path,
                           const std::optional<nb::bytes>& contents, const Sizes& given,
                           BuildOptions options, nb::handle device) {
  options.device = to_device(device);
  options.progress = progress_to(nb::handle(Py_None));
  const auto& [context, source, rows, head_size] = given;
  const std::string file = to_string(path);
  const std::string_view bytes = contents ? view_of(*contents) : std::string_view();
  const Unlocked unlocked;
  const OnnxModel model =
      contents ? OnnxModel::read(std::as_bytes(std::span(bytes)), file) : OnnxModel::read(file);
  return (is_encoder ? build_encoder : build_decoder)(model, {context, source, rows, head_size},
                                                      options);
}

void make_prompt(Prompt* self, Tokens tokens, Tokens source,
                 const std::optional<Features>& features) {
  new (self) Prompt{std::move(tokens), std::move(source)};
  if (!features) return;
  self->features.assign(features->data(), features->data() + features->size());
  self->feature_shape.assign(features->shape_ptr(), features->shape_ptr() + features->ndim());
}

/// `ends_beam`, which may be None, must outlive the steps.
void start(Generator& generator, std::vector<Prompt> prompts, Search search, nb::handle ends_beam) {
  if (!ends_beam.is_none()) {
    search.ends_beam = [ends_beam](const Tokens& tokens) {
      const Locked locked;
      return nb::cast<bool>(call_python(ends_beam, nb::make_tuple(tokens)));
    };
  }
  generator.set_interrupt_check(occasional_check());
  const Unlocked unlocked;
  generator.start(std::move(prompts), std::move(search));
}

/// The tokens after the first `known`, why the text ended, and how much of the cache was reused.
nb::tuple completion(const Generator& generator, size_t prompt, size_t known) {
  constexpr std::array kEnds{"", "end_token", "limit", "context_full", "stop"};
  const auto& [tokens, end, reused] = generator.completions().at(prompt);
  return nb::make_tuple(Tokens(tokens.begin() + std::min(known, tokens.size()), tokens.end()),
                        kEnds.at(static_cast<size_t>(end)), reused);
}

void define_search(nb::module_& module) {
  nb::class_<Search>(module, "Search")
      .def(nb::init<>())
      .def_rw("max_tokens", &Search::max_tokens)
      .def_rw("min_tokens", &Search::min_tokens)
      .def_rw("max_length", &Search::max_length, nb::arg().none())
      .def_rw("min_length", &Search::min_length)
      .def_rw("end_tokens", &Search::end_tokens)
      .def_rw("temperature", &Search::temperature)
      .def_rw("top_k", &Search::top_k)
      .def_rw("top_p", &Search::top_p)
      .def_rw("min_p", &Search::min_p)
      .def_rw("seed", &Search::seed, nb::arg().none())
      .def_rw("beams", &Search::beams)
      .def_rw("length_penalty", &Search::length_penalty)
      .def_prop_rw(
          "patience", [](const Search& search) { return static_cast<int>(search.patience); },
          [](Search& search, int value) { search.patience = static_cast<Search::Patience>(value); })
      .def_rw("renormalizes", &Search::renormalizes)
      .def_rw("repetition_penalty", &Search::repetition_penalty)
      .def_rw("source_repetition_penalty", &Search::source_repetition_penalty)
      .def_rw("no_repeat_ngram", &Search::no_repeat_ngram)
      .def_rw("source_no_repeat_ngram", &Search::source_no_repeat_ngram)
      .def_rw("biases", &Search::biases)
      .def_rw("banned_at_start", &Search::banned_at_start)
      .def_rw("forced_first", &Search::forced_first, nb::arg().none())
      .def_rw("forced_last", &Search::forced_last);
}

}  // namespace

void define_generator(nb::module_& module) {
  const auto optional = nb::arg().none();
  define_search(module);
  nb::class_<Prompt>(module, "Prompt").def("__init__", make_prompt, nb::arg(), nb::arg(), optional);
  nb::class_<Generator>(module, "Generator")
      .def(nb::init<const Engine&, const std::optional<Engine>&, std::optional<int64_t>>(),
           nb::arg(), optional, optional)
      .def("start", start, nb::arg(), nb::arg(), optional)
      .def("advance", &Generator::advance, nb::call_guard<Unlocked>())
      .def("completion", completion)
      .def("stop", &Generator::stop)
      .def("forget", &Generator::forget, nb::call_guard<Unlocked>());
  module.def("build_for_generator", build_for_generator, nb::arg(), nb::arg(), optional, nb::arg(),
             nb::arg(), optional);
}

}  // namespace burnish::python
