// The names of enumerators, as the compiler prints them, so that no list repeats the headers'.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>

namespace burnish::compat {

/// The compiler writes "Type::kNAME]" for an enumerator, and "(Type)7]" for any other value.
template <auto Value>
constexpr const char* signature_with() {
  return __PRETTY_FUNCTION__;
}

inline std::string_view enumerator_in(std::string_view signature) {
  const std::string_view last = signature.substr(signature.find_last_of(":)") + 1);
  return last.starts_with('k') ? last.substr(1, last.size() - 2) : std::string_view();
}

/// No enumeration of TensorRT's has a value this great.
constexpr size_t kEnumLimit = 64;

/// Without its `k`, or empty if the value has none. Of two names, it is the first declared.
template <class Enum>
std::string enum_name(Enum value) {
  static constexpr auto kSignatures = []<size_t... Number>(std::index_sequence<Number...>) {
    return std::array{signature_with<static_cast<Enum>(Number)>()...};
  }(std::make_index_sequence<kEnumLimit>());
  const auto number = static_cast<size_t>(value);
  return std::string(number < kEnumLimit ? enumerator_in(kSignatures[number]) : "");
}

}  // namespace burnish::compat
