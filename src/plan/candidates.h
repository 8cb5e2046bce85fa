// How the candidates for a step and for a chain are both keyed, and both turned down.
#pragma once

#include "plan/tuner.h"

namespace burnish {

/// What a choice depends on, besides the work.
std::string problem_context(const Backend& backend, const TacticOptions& options);

/// For the key of a similar problem, since a refit may change them.
Region without_float_constants(Region region);

void require_leave_to_compile(const TuningRequest& request);

/// Logs why, or throws in a strict build. `work` is the text of what `layer` computes.
void pass_over(const Choice& choice, const std::string& layer, const std::string& work,
               const Error& error);

/// A kernel's fault ruins the GPU's context, so every later call would fail, and hide the cause.
void require_working_device(Stream& stream, const std::string& tried, const std::string& layer);

/// For a trial of several steps, whose operands together may be too much for the device. Logs
/// why, or throws if the device has failed or the build is strict.
void give_up_trial(Stream& stream, const std::string& tried, const std::string& layer,
                   const Error& error);

}  // namespace burnish
