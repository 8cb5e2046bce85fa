#include "generate/beams.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/lists.h"

namespace burnish::generate {
namespace {

constexpr float kNoBeam = -std::numeric_limits<float>::infinity();

}  // namespace

// Every row starts with the same text, so only one counts.
Beams::Beams(const Search& search, int64_t allowed, Completion::End at_limit)
    : search_(search),
      allowed_(allowed),
      at_limit_(at_limit),
      running_(search.beams, {{}, kNoBeam}) {
  running_[0].score = 0;
}

std::vector<Beams::Beam> Beams::candidates(std::span<const std::vector<Pick>> picks) const {
  struct Extension : Pick {
    int64_t parent;
  };
  std::vector<Extension> all;
  for (int64_t row = 0; row < search_.beams; ++row) {
    if (running_[row].score == kNoBeam) continue;
    for (const Pick& pick : picks[row]) {
      if (pick.score == kNoBeam) continue;
      check_pick(pick);
      all.push_back({{pick.token, running_[row].score + pick.score}, row});
    }
  }
  if (all.empty() && finished_.empty()) check_pick({0, kNoBeam});
  std::ranges::stable_sort(all, std::greater(), &Pick::score);
  all.resize(std::min(std::ssize(all), candidate_count(search_)));
  return map_items(all, [&](const Extension& each) {
    Beam beam{running_[each.parent].tokens, each.score, each.parent};
    beam.tokens.push_back(each.token);
    return beam;
  });
}

Completion::End Beams::end_of(const Tokens& tokens) const {
  if (std::ranges::count(search_.end_tokens, tokens.back()) > 0) return Completion::End::end_token;
  if (search_.ends_beam && search_.ends_beam(tokens)) return Completion::End::stopped;
  return std::ssize(tokens) == allowed_ ? at_limit_ : Completion::End::not_yet;
}

float Beams::normalized(float score, int64_t length) const {
  return score / static_cast<float>(std::pow(static_cast<double>(length), search_.length_penalty));
}

bool Beams::can_improve(const Beam& best) const {
  if (std::ssize(finished_) < search_.beams) return true;
  if (search_.patience == Search::Patience::none) return false;
  const bool gains_by_length =
      search_.patience == Search::Patience::certain && search_.length_penalty > 0;
  return normalized(best.score, gains_by_length ? allowed_ : std::ssize(best.tokens)) >
         finished_.back().score;
}

std::vector<int64_t> Beams::extend(std::span<const std::vector<Pick>> picks) {
  std::vector<Beam> chosen;
  int64_t rank = 0;
  for (Beam& beam : candidates(picks)) {
    const Completion::End end = end_of(beam.tokens);
    if (end == Completion::End::not_yet) {
      if (std::ssize(chosen) < search_.beams) chosen.push_back(std::move(beam));
    } else if (rank < search_.beams) {
      const float score = normalized(beam.score, std::ssize(beam.tokens));
      finished_.push_back({{std::move(beam.tokens), end}, score});
    }
    ++rank;
  }
  std::ranges::stable_sort(finished_, std::greater(), &Finished::score);
  finished_.resize(std::min(std::ssize(finished_), search_.beams));
  is_done_ = chosen.empty() || !can_improve(chosen.front());
  return seat(std::move(chosen));
}

// A beam's first child takes over its row, so that only further children need copies of its cache.
std::vector<int64_t> Beams::seat(std::vector<Beam> chosen) {
  for (int64_t row = 0; row < search_.beams; ++row) {
    running_[row].score = kNoBeam;
    running_[row].parent = row;
  }
  std::vector<Beam> unseated;
  for (Beam& beam : chosen) {
    Beam& own = running_[beam.parent];
    (own.score == kNoBeam ? own : unseated.emplace_back()) = std::move(beam);
  }
  for (Beam& beam : unseated) *std::ranges::find(running_, kNoBeam, &Beam::score) = std::move(beam);
  return map_items(running_, &Beam::parent);
}

}  // namespace burnish::generate
