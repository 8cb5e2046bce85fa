#include "plugins/registry.h"

#include <algorithm>

#include "plugins/c_interface.h"
#include "support/fork.h"

namespace burnish {
namespace {

std::vector<const OpProvider*>& op_providers() {
  static std::vector<const OpProvider*> all{&c_plugins()};
  return all;
}

std::vector<const OpProvider*> copy_of_providers() {
  const TableLock lock;
  return op_providers();
}

}  // namespace

void add_op_provider(OpProvider& provider) {
  const TableLock lock;
  if (std::ranges::count(op_providers(), &provider) == 0) op_providers().push_back(&provider);
}

const OpProvider* find_plugin(const std::string& identity) {
  for (const OpProvider* provider : copy_of_providers()) {
    if (provider->provides(identity)) return provider;
  }
  return nullptr;
}

}  // namespace burnish
