#include "cli/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "support/error.h"
#include "support/file.h"

namespace burnish::cli {
namespace {

std::string_view trimmed(std::string_view value) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = value.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return value.substr(first, value.find_last_not_of(kBlanks) - first + 1);
}

size_t last_colon(std::string_view entry) { return entry.rfind(':'); }

// Both a name and a path may have colons.
size_t colon_before_file(std::string_view entry) {
  for (size_t at = last_colon(entry); at != entry.npos; at = last_colon(entry.substr(0, at))) {
    if (file_exists(expand_home(trimmed(entry.substr(at + 1))))) return at;
  }
  return last_colon(entry);
}

std::map<std::string, std::string> named_entries(
    std::string_view value, const char* example,
    size_t (*end_of_name)(std::string_view) = last_colon) {
  std::map<std::string, std::string> entries;
  for (const std::string_view entry : split(value, ',')) {
    const bool quoted = entry.starts_with('\'');
    const size_t end = quoted ? entry.find("':", 1) : end_of_name(entry);
    const size_t quote = quoted ? 1 : 0;
    if (end == std::string_view::npos || end == quote) {
      throw Error(text("'{}' does not start with a name and a colon", entry),
                  text("write it as {}", example));
    }
    const std::string_view name = entry.substr(quote, end - quote);
    if (!entries.emplace(name, trimmed(entry.substr(end + quote + 1))).second) {
      throw Error(text("'{}' is given twice", name), "give it once");
    }
  }
  return entries;
}

template <class Number>
std::optional<Number> read_number(std::string_view value) {
  value = trimmed(value);
  Number number{};
  const auto [end, error] = std::from_chars(value.begin(), value.end(), number);
  return error == std::errc() && end == value.end() ? std::optional(number) : std::nullopt;
}

Dims parse_dims(std::string_view value) {
  Dims dims;
  if (value.empty() || value == "scalar") return dims;
  for (const std::string_view part : split(value, 'x')) {
    const auto size = read_number<int64_t>(part);
    if (!size) throw Error(text("'{}' is not a shape", value), "write it as 1x3x224x224 or scalar");
    dims.push_back(*size);
  }
  return dims;
}

DataType parse_type(std::string_view name) {
  const auto* found = std::ranges::find(kFlagTypes, name, &FlagType::name);
  if (found != kFlagTypes.end()) return found->type;
  throw Error(text("'{}' is not a type that inputs and outputs can be given", name),
              "choose from " + join(kFlagTypes, ", ",
                                    [](const FlagType& each) { return std::string(each.name); }));
}

}  // namespace

std::vector<std::string_view> split(std::string_view value, char separator) {
  std::vector<std::string_view> parts;
  while (true) {
    value = trimmed(value);
    const size_t quoted = value.starts_with('\'') ? value.find('\'', 1) : 0;
    const size_t end = value.find(separator, quoted);
    parts.push_back(trimmed(value.substr(0, end)));
    if (end == std::string_view::npos) return parts;
    value.remove_prefix(end + 1);
  }
}

bool is_on(std::string_view value) {
  std::string word(trimmed(value));
  for (char& letter : word) letter = static_cast<char>(std::tolower(letter));
  if (word == "true" || word == "1" || word == "on" || word == "yes") return true;
  if (word == "false" || word == "0" || word == "off" || word == "no") return false;
  throw Error(text("'{}' is neither true nor false", value), "give one of those, or no value");
}

std::optional<bool> read_switch(std::string_view word, std::string_view flag) {
  if (word.substr(0, word.find('=')) != flag) return std::nullopt;
  return word == flag || is_on(word.substr(flag.size() + 1));
}

std::string expand_home(std::string_view path) {
  const char* const home = std::getenv("HOME");
  return path.starts_with("~/") && home != nullptr ? text("{}{}", home, path.substr(1))
                                                   : std::string(path);
}

int64_t parse_integer(std::string_view value, int64_t least, int64_t most) {
  const auto number = read_number<int64_t>(value);
  if (number && *number >= least && *number <= most) return *number;
  throw Error(text("'{}' is not a whole number from {} to {}", value, least, most),
              "give one in that range");
}

double parse_number(std::string_view value, double least, double most) {
  const auto number = read_number<double>(value);
  if (number && *number >= least && *number <= most) return *number;
  throw Error(text("'{}' is not a number from {} to {:g}", value, least, most),
              "give one in that range");
}

std::vector<double> parse_percentiles(std::string_view value) {
  std::vector<double> percentiles;
  for (const std::string_view part : split(value, ',')) {
    percentiles.push_back(parse_number(part, 0, 100));
  }
  return percentiles;
}

size_t parse_bytes(std::string_view value) {
  const size_t digits = std::min(value.find_first_of("BKMGbkmg"), value.size());
  const auto number = read_number<double>(value.substr(0, digits));
  std::string unit(digits == value.size() ? "M" : value.substr(digits));
  for (char& letter : unit) letter = static_cast<char>(std::toupper(letter));
  const std::string_view tail = std::string_view(unit).substr(1);
  if (number && (tail.empty() || (unit[0] != 'B' && (tail == "B" || tail == "IB")))) {
    const auto thousands = static_cast<int>(std::string_view("BKMG").find(unit[0]));
    const double bytes = std::ldexp(*number, 10 * thousands);
    if (bytes >= 0 && bytes < 0x1p62) return static_cast<size_t>(bytes);
  }
  throw Error(text("'{}' is not a size", value),
              "give a number of MiB, or a number and one of B, K, M and G");
}

std::map<std::string, size_t> parse_pools(std::string_view value) {
  constexpr auto kPools = std::to_array<std::string_view>(
      {"workspace", "tacticSharedMem", "dlaSRAM", "dlaLocalDRAM", "dlaGlobalDRAM"});
  std::map<std::string, size_t> pools;
  for (const auto& [pool, size] : named_entries(value, "workspace:256M")) {
    if (std::ranges::find(kPools, pool) == kPools.end()) {
      throw Error(text("there is no pool named '{}'", pool), "choose from " + join(kPools, ", "));
    }
    pools[pool] = parse_bytes(size);
  }
  return pools;
}

NamedShapes parse_shapes(std::string_view value) {
  NamedShapes shapes;
  for (const auto& [name, dims] : named_entries(value, "input:1x3x224x224")) {
    if (std::ranges::count(name, '*') > 1) {
      throw Error(text("'{}' has more than one '*'", name), "use one at most");
    }
    shapes[name] = parse_dims(dims);
  }
  return shapes;
}

NamedFiles parse_named_files(std::string_view value) {
  NamedFiles files = named_entries(value, "name:data.bin", colon_before_file);
  for (auto& [name, path] : files) {
    if (path.empty()) throw Error(text("'{}' has no file", name), "write it as name:data.bin");
    path = expand_home(path);
  }
  return files;
}

std::vector<std::string> parse_names(std::string_view value) {
  std::vector<std::string> names;
  for (const std::string_view name : split(value, ',')) {
    const bool quoted = name.size() > 1 && name.starts_with('\'') && name.ends_with('\'');
    names.emplace_back(quoted ? name.substr(1, name.size() - 2) : name);
  }
  return names;
}

AccuracyOptions::Loss parse_loss(std::string_view value) {
  // In the order of the enumeration.
  constexpr auto kNames = std::to_array<std::string_view>({"l0", "l1", "l2", "lInf", "cos"});
  const auto* found = std::ranges::find(kNames, value);
  if (found != kNames.end()) return static_cast<AccuracyOptions::Loss>(found - kNames.begin());
  throw Error(text("there is no loss named '{}'", value), "choose from " + join(kNames, ", "));
}

std::pair<std::vector<DataType>, std::vector<Format>> parse_io_formats(std::string_view value) {
  std::vector<DataType> types;
  std::vector<Format> formats;
  const std::vector<std::string_view> entries = split(value, ',');
  for (const std::string_view entry : entries) {
    const size_t colon = entry.find(':');
    const bool typed = colon != std::string_view::npos;
    // Formats joined by '+' are alternatives, of which the model's own is the best.
    const std::vector<std::string_view> names = split(entry.substr(typed ? colon + 1 : 0), '+');
    formats.push_back(std::ranges::count(names, "chw") > 0 ? Format::chw : format_named(names[0]));
    if (typed) types.push_back(parse_type(entry.substr(0, colon)));
  }
  if (!types.empty() && types.size() != entries.size()) {
    throw Error("only some entries have a type", "write each as TYPE:FORMAT");
  }
  if (std::ranges::count(formats, Format::chw) == std::ssize(formats)) formats.clear();
  return {types, formats};
}

std::map<std::string, std::vector<DataType>> parse_layer_types(std::string_view value) {
  std::map<std::string, std::vector<DataType>> layers;
  for (const auto& [name, types] : named_entries(value, "layer:fp32")) {
    for (const std::string_view type : split(types, '+')) layers[name].push_back(parse_type(type));
  }
  return layers;
}

Device parse_device(std::string_view value) {
  if (value == "cpu") return {Device::Kind::cpu};
  if (value == "reference") return {Device::Kind::reference};
  const auto index = read_number<int>(value);
  if (index && *index >= 0) return {Device::Kind::gpu, *index};
  throw Error(text("'{}' is not a device", value), "give a GPU's number, cpu or reference");
}

}  // namespace burnish::cli
