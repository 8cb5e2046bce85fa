#include "support/debug.h"

#include <atomic>
#include <cstdlib>

#include "support/file.h"
#include "support/format.h"

namespace burnish::debug {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

template <class Test>
bool any_listed(std::string_view list, Test test) {
  while (!list.empty()) {
    const std::string_view item = list.substr(0, list.find(','));
    if (!item.empty() && test(item)) return true;
    list.remove_prefix(std::min(list.size(), item.size() + 1));
  }
  return false;
}

bool has_listed_prefix(std::string_view name, std::string_view list) {
  return any_listed(list, [&](std::string_view item) { return name.starts_with(item); });
}

}  // namespace

bool dumping() { return !variable("BURNISH_DUMP_IR").empty(); }

void dump(std::string_view name, std::string_view contents) {
  static std::atomic<int> serial = 0;
  if (!dumping()) return;
  write_file(text("{}/{:03}-{}", variable("BURNISH_DUMP_IR"), serial++, name), contents);
}

bool skips_pass(std::string_view name) {
  return has_listed_prefix(name, variable("BURNISH_SKIP_PASSES"));
}

bool allows_tactic(std::string_view name) {
  const std::string_view list = variable("BURNISH_TACTICS");
  return list.empty() || has_listed_prefix(name, list);
}

bool breaks_tactic(std::string_view how, std::string_view tactic, std::string_view step) {
  const std::string_view setting = variable("BURNISH_BREAK_TACTICS");
  const size_t colon = setting.find(':');
  if (colon == std::string_view::npos || setting.substr(0, colon) != how) return false;
  return any_listed(setting.substr(colon + 1), [&](std::string_view item) {
    const size_t at = item.find('@');
    return tactic.starts_with(item.substr(0, at)) &&
           (at == std::string_view::npos ||
            step.find(item.substr(at + 1)) != std::string_view::npos);
  });
}

bool strict() { return variable("BURNISH_STRICT") == "1"; }

bool verifying() { return variable("BURNISH_VERIFY") == "1"; }

bool simulates_gpu() { return variable("BURNISH_SIMULATE_GPU") == "1"; }

}  // namespace burnish::debug
