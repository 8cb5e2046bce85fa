// Options that are given by name, where a name may be a pattern.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace burnish {

/// Whether `name` fits `pattern`, in which one `*` stands for any text.
inline bool name_matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

/// The entry whose key is `name`, or else the longest key that matches it; null if there is none.
template <class Value>
const Value* find_named(const std::map<std::string, Value>& entries, const std::string& name) {
  if (const auto exact = entries.find(name); exact != entries.end()) return &exact->second;
  const Value* best = nullptr;
  size_t longest = 0;
  for (const auto& [pattern, value] : entries) {
    if (pattern.size() <= longest || !name_matches(pattern, name)) continue;
    best = &value;
    longest = pattern.size();
  }
  return best;
}

}  // namespace burnish
