#include "generate/group.h"

#include <algorithm>

#include "support/lists.h"

namespace burnish::generate {
namespace {

// The standard's distributions differ from one library to the next.
float next_draw(Request& request) {
  constexpr int kBits = 24;
  return static_cast<float>(request.random() >> (64 - kBits)) / (1 << kBits);
}

}  // namespace

Group::Group(std::span<Request> requests, const Search& search, Decoder& decoder, Sampler& sampler,
             bool runs_ahead)
    : requests_(requests),
      search_(search),
      decoder_(decoder),
      sampler_(sampler),
      runs_ahead_(runs_ahead),
      adjustments_(search, decoder.form().vocabulary),
      added_(requests.size()) {
  requests[0].completion->reused = read_texts();
  if (search.beams == 1) return;
  for (const Request& request : requests)
    beams_.emplace_back(search, request.allowed, request.at_limit);
}

bool Group::is_open() const { return std::ranges::any_of(requests_, &Request::is_open); }

int64_t Group::read_texts() {
  std::vector<Prompt> texts;
  int64_t more = 0;
  for (size_t i = 0; i < requests_.size(); ++i) {
    Tokens& tokens = texts.emplace_back(requests_[i].prompt).tokens;
    tokens.insert(tokens.end(), added_[i].begin(), added_[i].end());
    more = std::max(more, requests_[i].allowed - std::ssize(added_[i]));
  }
  return decoder_.read(texts, search_.beams, more);
}

void Group::start_choice(std::span<const float> draws) {
  adjustments_.clear();
  for (size_t i = 0; sampler_.is_adjusted() && i < requests_.size(); ++i) {
    for (int64_t beam = 0; beam < search_.beams; ++beam) {
      adjustments_.add_row(requests_[i].prompt, beams_.empty() ? added_[i] : beams_[i].tokens(beam),
                           requests_[i].allowed);
    }
  }
  sampler_.start(decoder_, search_, adjustments_, draws);
}

void Group::add_tokens() {
  if (std::exchange(owes_step_, false)) {
    decoder_.step(/*waits=*/true);
    decoder_.remember(added_[0].back());
  }
  const std::vector<float> draws = map_items(requests_, next_draw);
  start_choice(draws);
  bool has_stepped = runs_ahead_ && std::ranges::any_of(requests_, [&](const Request& request) {
                       return request.is_open() && std::ssize(added_[0]) + 1 < request.allowed;
                     });
  if (has_stepped) decoder_.step(/*waits=*/false);
  std::vector<std::vector<Pick>> picks = sampler_.finish();
  if (decoder_.failed()) {
    // Runs that wait either widen what overflowed in fp16, or throw the error again.
    decoder_.forget();
    read_texts();
    start_choice(draws);
    picks = sampler_.finish();
    has_stepped = false;
  }
  if (has_stepped) decoder_.remember(picks[0][0].token);
  owes_step_ = !has_stepped;

  for (size_t i = 0; i < requests_.size(); ++i) {
    const Pick& pick = picks[i][0];
    added_[i].push_back(pick.token);
    if (!requests_[i].is_open()) continue;
    check_pick(pick);
    Completion& completion = *requests_[i].completion;
    completion.tokens.push_back(pick.token);
    if (std::ranges::count(search_.end_tokens, pick.token) > 0) {
      completion.end = Completion::End::end_token;
    } else if (std::ssize(completion.tokens) == requests_[i].allowed) {
      completion.end = requests_[i].at_limit;
    }
  }
}

void Group::extend_beams() {
  if (std::exchange(owes_step_, true)) decoder_.step(/*waits=*/true);
  start_choice({});
  const std::vector<std::vector<Pick>> picks = sampler_.finish();
  Tokens next(picks.size());
  for (size_t i = 0; i < requests_.size(); ++i) {
    if (!requests_[i].is_open()) continue;
    Beams& beams = beams_[i];
    const int64_t first = static_cast<int64_t>(i) * search_.beams;
    const auto parents = beams.extend(std::span(picks).subspan(first, search_.beams));
    if (beams.is_done()) {
      requests_[i].completion->tokens = beams.best().tokens;
      requests_[i].completion->end = beams.best().end;
      continue;
    }
    for (int64_t beam = 0; beam < search_.beams; ++beam) {
      decoder_.copy_row(first + parents[beam], first + beam);
      if (!beams.tokens(beam).empty()) next[first + beam] = beams.tokens(beam).back();
    }
  }
  decoder_.set_next_tokens(next);
}

}  // namespace burnish::generate
