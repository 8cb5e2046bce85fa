#include "generate/sampler.h"

#include <cmath>

#include "engine/engine_impl.h"
#include "support/error.h"

namespace burnish::generate {
namespace {

size_t pick_bytes(const SamplerKind& kind) { return kind.rows * 2 * kind.picks() * sizeof(float); }

}  // namespace

SamplerKind Sampler::kind_for(const Search& search, const DecoderForm& form, int64_t rows) {
  SamplerKind kind{.rows = rows,
                   .vocabulary = form.vocabulary,
                   .logits_type = form.logits_type,
                   .token_type = form.find(Role::tokens)->type,
                   .is_adjusted = Adjustments::are_needed(search)};
  if (search.beams > 1) {
    kind.method = SamplerKind::Method::beams;
    kind.ranked = candidate_count(search);
    kind.renormalizes = search.renormalizes;
  } else if (search.temperature > 0) {
    kind.method = SamplerKind::Method::sampling;
    kind.ranked = search.top_k == 0 && search.top_p < 1 ? form.vocabulary : search.top_k;
  }
  kind.ranked = std::min(kind.ranked, form.vocabulary);
  return kind;
}

Sampler::Sampler(const SamplerKind& kind, const Engine& decoder, const Queue& queue)
    : kind_(kind),
      queue_(queue),
      context_(queue.create_context(sampler_model(kind).build(
          {.device = decoder.device(), .log = Engine::Impl::of(decoder).log}))),
      picks_(queue.backend->allocate_pinned(pick_bytes(kind))),
      picked_(queue.backend->make_event()) {
  context_.set_output("picks", picks_.get(), pick_bytes(kind));
}

void Sampler::start(const Decoder& decoder, const Search& search, const Adjustments& adjustments,
                    std::span<const float> draws) {
  if (kind_.is_adjusted) {
    inputs_.add("biases", {kind_.rows, kind_.vocabulary}, adjustments.biases);
    inputs_.add("penalties", {kind_.rows, kind_.vocabulary}, adjustments.penalties);
  }
  if (kind_.method == SamplerKind::Method::sampling) {
    std::vector<float> controls;
    for (const float draw : draws)
      controls.insert(controls.end(), {draw, search.temperature, search.top_p, search.min_p});
    inputs_.add("controls", {kind_.rows, kControlCount}, controls);
  }
  inputs_.bind(context_, queue_);
  context_.set_input("logits", decoder.logits().view(0, kind_.rows));
  if (kind_.method != SamplerKind::Method::beams) {
    const Rows& next = decoder.next_tokens();
    context_.set_output("next", next.row(0), kind_.rows * next.row_bytes());
  }
  context_.enqueue();
  picked_->record(*queue_.stream);
}

std::vector<std::vector<Pick>> Sampler::finish() {
  picked_->synchronize();
  if (const std::optional<Error> error = context_.take_error()) throw Error(*error);
  const int64_t count = kind_.picks();
  const auto* values = static_cast<const float*>(picks_.get());
  std::vector<std::vector<Pick>> rows(kind_.rows);
  for (std::vector<Pick>& row : rows) {
    for (int64_t i = 0; i < count; ++i)
      row.push_back({static_cast<int64_t>(values[i]), values[count + i]});
    values += 2 * count;
  }
  return rows;
}

void check_pick(const Pick& best) {
  if (std::isfinite(best.score)) return;
  if (best.score < 0) throw Error("the settings ban every token", "ban fewer");
  throw Error(text("the model gave a token the score {}", best.score),
              "check its weights, or run it in a wider precision");
}

}  // namespace burnish::generate
