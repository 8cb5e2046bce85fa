#pragma once

#include <map>
#include <string>

#include "plan/backend.h"

namespace burnish {

struct Choice {
  std::string tactic;
  Config config;

  std::string str() const;
};

/// The winning candidate of each problem, by a digest of the problem, the target and the options.
class TimingCache {
 public:
  const Choice* find(const std::string& key) const;
  void set(const std::string& key, Choice choice) { choices_[key] = std::move(choice); }
  /// Entries of `other` win.
  void merge(const TimingCache& other);

  std::string serialize() const;
  /// Throws an Error if `bytes` is damaged.
  static TimingCache parse(std::string_view bytes);

  /// A missing file is an empty cache; so is a damaged one, with a warning.
  static TimingCache read(const std::string& path);
  /// Adds these entries to the file, keeping those that other builds put there meanwhile.
  void add_to_file(const std::string& path) const;

 private:
  std::map<std::string, Choice> choices_;
};

}  // namespace burnish
