#include "generate/form.h"

#include <algorithm>

#include "burnish/interop.h"
#include "ir/scalar.h"
#include "ir/tensor.h"
#include "support/bytes.h"
#include "support/error.h"

namespace burnish::generate {
namespace {

int64_t bound_of(int64_t most) { return most < 0 ? INT64_MAX : most; }

Error no_decoder(const std::string& cause) {
  return Error(cause, "export a decoder with a cache, as Optimum's tasks '...-with-past' do",
               "the model cannot generate text");
}

const TensorInfo& output_named(const Engine& engine, std::string_view name) {
  const auto found = std::ranges::find(engine.outputs(), name, &TensorInfo::name);
  if (found == engine.outputs().end()) throw no_decoder(text("it has no output '{}'", name));
  return *found;
}

void check_input(const DecoderForm::Input& input) {
  const size_t rank = input.shape.size();
  bool fits = !is_float(input.type) && rank == 2;
  switch (input.role) {
    case Role::cache:
    case Role::source_cache:
      fits = rank >= 3 && input.shape.back() > 0 &&
             std::all_of(input.shape.begin() + 1, input.shape.end() - 2,
                         [](int64_t size) { return size > 0; });
      break;
    case Role::source_states: fits = rank == 3; break;
    case Role::slots:
    case Role::cache_length:
    case Role::has_past: fits = !is_float(input.type) && rank == 1; break;
    default: break;
  }
  if (fits) return;
  throw Error(text("its input '{}' is {} of the shape {}", input.name, name_of(input.type),
                   format_dims(input.shape)),
              "give it the type and shape that docs/generate.md lists",
              "the model cannot generate text");
}

}  // namespace

DecoderForm::DecoderForm(const Engine& engine, std::optional<int64_t> most_tokens)
    : context(most_tokens.value_or(INT64_MAX)) {
  const TensorInfo& logits = output_named(engine, kLogits);
  if (logits.shape.size() < 2 || logits.shape.back() < 1)
    throw no_decoder(text("its logits have the shape {}", format_dims(logits.shape)));
  logits_type = logits.type;
  vocabulary = logits.shape.back();
  for (const TensorInfo& info : engine.inputs()) {
    const Input& input = inputs.emplace_back(Input{info, role_in_decoder(info.name)});
    check_input(input);
    if (input.role == Role::cache) output_named(engine, output_for(input.name));
  }
  if (find(Role::tokens) == nullptr) throw no_decoder("it has no input 'input_ids'");
  if (find(Role::cache) == nullptr) throw no_decoder("it has no inputs 'past_key_values.*'");
  if (std::ranges::count(build_options(engine).labels, kCountsMaskLabel) > 0)
    caching = Caching::by_mask;
  if (find(Role::cache_length) != nullptr) caching = Caching::at_length;
  read_limits(engine);
}

void DecoderForm::read_limits(const Engine& engine) {
  const size_t position = find(Role::tokens) - inputs.data();
  for (size_t profile = 0; profile < engine.profile_count(); ++profile) {
    const ShapeRange& range = token_ranges_.emplace_back(engine.inputs(profile)[position].range);
    most_rows = std::max(most_rows, bound_of(range.max[0]));
    chunk = std::max(chunk, bound_of(range.max[1]));
  }
  const ShapeRange& slots = find(Role::cache)->range;
  least_capacity_ = slots.min.end()[-2];
  context = std::min(context, bound_of(slots.max.end()[-2]));
  if (const Input* mask = find(Role::mask))
    context = std::min(context, bound_of(mask->range.max[1]));
}

const DecoderForm::Input* DecoderForm::find(Role role) const {
  const auto found = std::ranges::find(inputs, role, &Input::role);
  return found == inputs.end() ? nullptr : &*found;
}

size_t DecoderForm::profile_for(int64_t rows, int64_t tokens) const {
  const auto found = std::ranges::find_if(token_ranges_, [&](const ShapeRange& range) {
    return range.min[0] <= rows && rows <= bound_of(range.max[0]) && range.min[1] <= tokens &&
           tokens <= bound_of(range.max[1]);
  });
  return found == token_ranges_.end() ? 0 : found - token_ranges_.begin();
}

int64_t DecoderForm::capacity_for(int64_t slots) const {
  // Each capacity has CUDA graphs of its own.
  constexpr int64_t kGrain = 256;
  return std::max(least_capacity_, std::min(ceil_div(slots, kGrain) * kGrain, context));
}

bool DecoderForm::takes_unequal_rows() const {
  return caching == Caching::by_mask ||
         (caching == Caching::at_length && find(Role::positions) && find(Role::mask));
}

}  // namespace burnish::generate
