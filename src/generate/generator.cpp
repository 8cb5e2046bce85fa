#include "burnish/generator.h"

#include <algorithm>

#include "engine/engine_impl.h"
#include "generate/group.h"
#include "support/error.h"

namespace burnish {

using namespace generate;

struct Generator::Impl {
  Impl(const Engine& decoding, const std::optional<Engine>& encoder, std::optional<int64_t> context)
      : engine(decoding), queue(engine), decoder(engine, encoder, context, queue) {}

  // A step may still be running, in memory that goes with the members.
  ~Impl() {
    if (Engine::Impl::of(engine).was_lost_in_fork()) return;
    try {
      decoder.forget();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost
    }
  }

  void give_up() {
    group.reset();
    requests.clear();
    next_request = 0;
  }

  Request request_for(Prompt prompt, uint64_t seed, size_t position) {
    decoder.check(prompt);
    const int64_t wanted = allowed_tokens(search, prompt);
    const int64_t room = decoder.form().context - std::ssize(prompt.tokens);
    if (wanted == 0) completions[position].end = Completion::End::limit;
    std::seed_seq seeds{seed & UINT32_MAX, seed >> 32U, uint64_t{position}};
    return {std::move(prompt), &completions[position], std::min(wanted, room),
            wanted > room ? Completion::End::context_full : Completion::End::limit,
            std::mt19937_64(seeds)};
  }

  /// The requests from `next_request` on that can share their steps.
  std::span<Request> next_group() {
    const std::span<Request> rest = std::span(requests).subspan(next_request);
    const DecoderForm& form = decoder.form();
    int64_t count = 0;
    int64_t length = 0;
    int64_t allowed = 0;
    for (const Request& request : rest) {
      length = std::max(length, std::ssize(request.prompt.tokens));
      allowed = std::max(allowed, request.allowed);
      const bool fits = count < std::min(form.most_rows, kMostRows) / search.beams &&
                        allowed <= form.context - length &&
                        decoder.can_share_steps(rest[0].prompt, request.prompt);
      if (count > 0 && !fits) break;
      ++count;
    }
    return rest.first(count);
  }

  Sampler& sampler_for(std::span<const Request> shared) {
    constexpr size_t kMostSamplers = 16;
    const SamplerKind kind =
        Sampler::kind_for(search, decoder.form(), std::ssize(shared) * search.beams);
    if (samplers.size() == kMostSamplers && !samplers.contains(kind)) {
      queue.stream->synchronize();
      samplers.clear();
    }
    return samplers.try_emplace(kind, kind, engine, queue).first->second;
  }

  bool is_open() const { return std::ranges::any_of(requests, &Request::is_open); }

  void advance() {
    if (interrupt_check) interrupt_check();
    while (!group || !group->is_open()) {
      const std::span<Request> taken = next_group();
      next_request += taken.size();
      group.reset();
      group.emplace(taken, search, decoder, sampler_for(taken), !queue.backend->uses_host_memory());
    }
    group->advance();
  }

  /// For an engine with no bound of its own.
  static constexpr int64_t kMostRows = 64;

  Engine engine;
  Queue queue;
  Decoder decoder;
  std::map<SamplerKind, Sampler> samplers;
  std::function<void()> interrupt_check;

  Search search;
  std::vector<Completion> completions;
  std::vector<Request> requests;
  size_t next_request = 0;
  std::optional<Group> group;
};

Generator::Generator(const Engine& decoder, const std::optional<Engine>& encoder,
                     std::optional<int64_t> context)
    : impl_(std::make_unique<Impl>(decoder, encoder, context)) {}
Generator::Generator(Generator&&) noexcept = default;
Generator& Generator::operator=(Generator&&) noexcept = default;
Generator::~Generator() = default;

std::vector<Completion> Generator::generate(std::vector<Prompt> prompts, Search search) {
  start(std::move(prompts), std::move(search));
  while (advance()) {
  }
  return completions();
}

void Generator::start(std::vector<Prompt> prompts, Search search) {
  impl_->give_up();
  const DecoderForm& form = impl_->decoder.form();
  check_search(search, form.vocabulary);
  if (search.beams > form.most_rows) {
    throw Error(text("{} beams need as many rows, but the decoder was built for {}", search.beams,
                     form.most_rows),
                "use fewer, or build it again with more rows");
  }
  impl_->search = std::move(search);
  impl_->completions.assign(prompts.size(), {});
  const uint64_t seed = impl_->search.seed.value_or(std::random_device()());
  std::vector<Request> requests;
  for (Prompt& prompt : prompts)
    requests.push_back(impl_->request_for(std::move(prompt), seed, requests.size()));
  impl_->requests = std::move(requests);
  // So that building it does not count as the first token's time.
  if (impl_->is_open()) impl_->sampler_for(impl_->next_group());
}

bool Generator::advance() {
  if (!impl_->is_open()) return false;
  Engine::Impl::of(impl_->engine).usable_backend();
  try {
    reporting_exhaustion([&] { impl_->advance(); });
  } catch (...) {
    // A step that was cut short leaves the caches half written.
    forget();
    throw;
  }
  return impl_->is_open();
}

const std::vector<Completion>& Generator::completions() const { return impl_->completions; }

void Generator::stop(size_t prompt) {
  if (prompt >= impl_->completions.size())
    throw Error(text("there is no prompt {}", prompt), "count them from 0");
  Completion::End& end = impl_->completions[prompt].end;
  if (end == Completion::End::not_yet) end = Completion::End::stopped;
}

void Generator::forget() {
  for (size_t prompt = 0; prompt < impl_->completions.size(); ++prompt) stop(prompt);
  impl_->give_up();
  impl_->decoder.forget();
}

void Generator::set_interrupt_check(std::function<void()> check) {
  impl_->decoder.set_interrupt_check(check);
  impl_->interrupt_check = std::move(check);
}

}  // namespace burnish
