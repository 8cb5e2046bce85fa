#include "plan/candidates.h"

#include "support/debug.h"
#include "support/log.h"

namespace burnish {

std::string problem_context(const Backend& backend, const TacticOptions& options) {
  return text("{} tf32={} workspace={}\n", backend.target(), options.tf32, options.workspace);
}

Region without_float_constants(Region region) {
  for (Node& node : region.nodes) {
    if (node.kind == Node::Kind::constant && is_float(node.type)) node.literal = {};
  }
  return region;
}

void require_leave_to_compile(const TuningRequest& request) {
  if (request.may_compile) return;
  throw Error("the engine has no complete plan for this device, and replanning is turned off",
              "load it once with replanning allowed, and save it again");
}

void pass_over(const Choice& choice, const std::string& layer, const std::string& work,
               const Error& error) {
  const std::string message =
      text("{} is passed over for {}: {}", choice.str(), layer, error.cause());
  if (debug::strict()) throw Error(message + "\n" + work);
  log_message(Severity::verbose, message);
}

void require_working_device(Stream& stream, const std::string& tried, const std::string& layer) {
  try {
    stream.synchronize();
  } catch (const Error& fault) {
    throw Error(
        text("the device failed while {} was tried for {}: {}", tried, layer, fault.cause()),
        "report this; meanwhile, start a new process with a BURNISH_TACTICS that lists only other "
        "tactics");
  }
}

void give_up_trial(Stream& stream, const std::string& tried, const std::string& layer,
                   const Error& error) {
  require_working_device(stream, tried, layer);
  const std::string message = text("{} cannot be tried for {}: {}", tried, layer, error.cause());
  if (debug::strict()) throw Error(message);
  log_message(Severity::verbose, message);
}

}  // namespace burnish
