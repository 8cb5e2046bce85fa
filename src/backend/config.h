// A tactic's parameters. Each tactic has a struct of its own, with a `fields` as in ir/ops.h.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/ops.h"
#include "support/error.h"

namespace burnish {

/// What timing caches and engine files keep of such a struct.
struct Config {
  /// The fields that differ from their defaults: "columns=128,ping_pong,stages=4".
  std::string name;
  /// What a library needs back, and means nothing to people.
  std::vector<int64_t> opaque;

  bool operator==(const Config&) const = default;
};

std::string changed_fields(const Fields& fields, const Fields& defaults);

template <class T>
Config config_of(T parameters) {
  return {changed_fields(parameters.fields(), T{}.fields())};
}

struct Offer {
  /// Most promising first.
  std::vector<Config> configs;
  /// Why there are none. Empty if the region is not this tactic's kind of work at all.
  std::string declined;
  /// Whether an earlier tactic all but always wins, so that a usual build need not compile these.
  bool is_long_shot = false;
  /// For a chain: whether it all but always wins, so that its steps need little tuning.
  bool is_favourite = false;

  static Offer decline(std::string reason) { return {{}, std::move(reason)}; }
};

/// All that a tactic could offer for a region, at any optimization level.
template <class T>
struct Candidates {
  std::vector<T> all;
  std::string declined;

  Offer offer(size_t most = SIZE_MAX) const {
    Offer offer = Offer::decline(declined);
    for (size_t i = 0; i < std::min(most, all.size()); ++i)
      offer.configs.push_back(config_of(all[i]));
    return offer;
  }

  /// A name is looked up and never parsed, so no number from a file can reach a kernel.
  T find(const Config& config) const {
    for (const T& candidate : all) {
      if (config_of(candidate).name == config.name) return candidate;
    }
    throw Error("the tactic has no such config for this layer");
  }
};

}  // namespace burnish
