#include "generate/roles.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace burnish::generate {
namespace {

constexpr std::string_view kPast = "past_key_values.";
constexpr std::string_view kStates = "encoder_hidden_states";

struct NamedRole {
  std::string_view name;
  Role role;
};

Role role_among(std::span<const NamedRole> known, const std::string& input,
                std::string_view model) {
  const auto found = std::ranges::find(known, input, &NamedRole::name);
  if (found != known.end()) return found->role;
  throw Error(text("the {} has an input, '{}', that generation cannot fill", model, input),
              "export it for text generation; docs/generate.md lists the inputs that are known");
}

}  // namespace

Role role_in_decoder(const std::string& input) {
  if (input.starts_with(kPast))
    return input.find(".encoder.") == input.npos ? Role::cache : Role::source_cache;
  static constexpr auto kKnown = std::to_array<NamedRole>({
      {"input_ids", Role::tokens},
      {"attention_mask", Role::mask},
      {"position_ids", Role::positions},
      {"cache_position", Role::slots},
      {"cache_length", Role::cache_length},
      {"use_cache_branch", Role::has_past},
      {kStates, Role::source_states},
      {"encoder_attention_mask", Role::source_mask},
  });
  return role_among(kKnown, input, "decoder");
}

Role role_in_encoder(const std::string& input) {
  static constexpr auto kKnown = std::to_array<NamedRole>({
      {"input_ids", Role::tokens},
      {"attention_mask", Role::mask},
      {"input_features", Role::features},
  });
  return role_among(kKnown, input, "encoder");
}

std::string output_for(const std::string& input) {
  return input == kStates ? "last_hidden_state" : replaced(input, kPast, "present.");
}

}  // namespace burnish::generate
