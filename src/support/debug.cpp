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

bool has_listed_prefix(std::string_view name, std::string_view list) {
  while (!list.empty()) {
    const std::string_view item = list.substr(0, list.find(','));
    if (!item.empty() && name.starts_with(item)) return true;
    list.remove_prefix(std::min(list.size(), item.size() + 1));
  }
  return false;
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

bool strict() { return variable("BURNISH_STRICT") == "1"; }

bool verifying() { return variable("BURNISH_VERIFY") == "1"; }

bool simulates_gpu() { return variable("BURNISH_SIMULATE_GPU") == "1"; }

}  // namespace burnish::debug
