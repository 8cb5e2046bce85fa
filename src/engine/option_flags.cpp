#include "engine/option_flags.h"

#include <algorithm>
#include <cctype>

#include "burnish/interop.h"
#include "support/format.h"

namespace burnish {
namespace {

/// A name as a flag's list takes it. A `*` stands in for what quotes cannot hold.
std::string listed_name(std::string name) {
  const auto is_blank = [](unsigned char letter) { return std::isspace(letter) != 0; };
  if (name.empty() || (name.find(',') == name.npos && name[0] != '\'' && !is_blank(name[0]) &&
                       !is_blank(name.back()))) {
    return name;
  }
  if (const size_t quote = name.find('\''); quote != name.npos)
    name.replace(quote, name.rfind('\'') - quote + 1, "*");
  return text("'{}'", name);
}

template <class Map, class Show>
std::string named_list(const Map& entries, Show show) {
  return join(entries, ",", [&](const auto& entry) {
    return text("{}:{}", listed_name(entry.first), show(entry.second));
  });
}

template <class Number>
  requires std::is_arithmetic_v<Number>
std::string flag_value(Number value) {
  return text("{}", value);
}
std::string flag_value(bool value) { return value ? "enable" : "disable"; }
std::string flag_value(const std::string& value) { return value; }
std::string flag_value(const std::optional<size_t>& bytes) { return text("{}B", *bytes); }
std::string flag_value(const std::map<std::string, DataType>& layers) {
  return named_list(layers, flag_name_of);
}
std::string flag_value(const std::map<std::string, std::vector<DataType>>& layers) {
  return named_list(layers, [](const auto& types) { return join(types, "+", flag_name_of); });
}

/// One flag gives both. Either may have a single entry for all, or none.
std::string io_formats(const std::vector<DataType>& types, const std::vector<Format>& formats) {
  std::vector<std::string> entries(std::max(types.size(), formats.size()));
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!types.empty()) entries[i] = text("{}:", flag_name_of(types[i % types.size()]));
    entries[i] += info_of(formats.empty() ? Format::chw : formats[i % formats.size()]).name;
  }
  return join(entries, ",");
}

void add_shape_flags(const Profile& profile, std::vector<std::string>& flags) {
  if (profile.empty()) return;
  for (const auto& bound : {std::pair("min", &ShapeRange::min), std::pair("opt", &ShapeRange::opt),
                            std::pair("max", &ShapeRange::max)}) {
    const auto show = [&](const ShapeRange& range) { return join(range.*bound.second, "x"); };
    flags.push_back(text("--{}Shapes={}", bound.first, named_list(profile, show)));
  }
}

}  // namespace

std::string_view flag_name_of(DataType type) {
  const auto* found = std::ranges::find(kFlagTypes, type, &FlagType::type);
  return found != kFlagTypes.end() ? found->name : name_of(type);
}

std::vector<std::string> build_flags(const BuildOptions& options) {
  constexpr std::string_view kObey = "--precisionConstraints=obey";
  const BuildOptions defaults;
  std::vector<std::string> flags;
  for_each_build_option([&](auto member, const OptionInfo& info) {
    if (info.flag.empty() || info.saved == OptionInfo::Saved::never) return;
    if constexpr (std::is_same_v<decltype(member), decltype(&BuildOptions::input_types)>) {
      const std::string value = io_formats(options.*member, options.*formats_beside(member));
      if (!value.empty())
        flags.push_back(text("--{}={}", info.flag.substr(0, info.flag.find('=')), value));
      return;
    }
    if (options.*member == defaults.*member) return;
    // trtexec ignores the layers' types without it.
    if (info.flag.starts_with("layer") && std::ranges::count(flags, kObey) == 0)
      flags.emplace_back(kObey);
    const size_t equals = info.flag.find('=');
    std::string& flag = flags.emplace_back(text("--{}", info.flag.substr(0, equals)));
    if constexpr (requires { flag_value(options.*member); }) {
      if (equals != info.flag.npos) flag += "=" + flag_value(options.*member);
    }
  });
  add_shape_flags(options.shapes, flags);
  for (size_t i = 0; i < options.more_profiles.size(); ++i) {
    flags.push_back(text("--profile={}", i + 1));
    add_shape_flags(options.more_profiles[i], flags);
  }
  return flags;
}

}  // namespace burnish
