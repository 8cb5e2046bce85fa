#include <functional>

#include "passes/passes.h"
#include "support/debug.h"
#include "support/format.h"

namespace burnish {

void optimize(Module& module, const PassOptions& /*options*/) {
  const auto dump = [&](std::string_view stage) {
    if (debug::dumping()) debug::dump(text("{}.ir", stage), print(module));
  };
  const auto run = [&](std::string_view name, bool wanted, const std::function<void()>& pass) {
    if (!wanted) return;
    pass();
    dump(name);
  };
  const auto optional = [&](std::string_view name, bool wanted, const std::function<void()>& pass) {
    run(name, wanted && !debug::skips_pass(name), pass);
  };
  dump("import");
  optional("simplify", true, [&] { simplify(module); });
  run("decompose", true, [&] { decompose(module); });
}

}  // namespace burnish
