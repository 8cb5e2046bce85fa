#include "settings.h"

#include <charconv>
#include <functional>
#include <sstream>

#include "burnish/burnish.h"

namespace burnish::provider {
namespace {

std::vector<std::string> split(const std::string& list, char separator) {
  std::vector<std::string> items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream >> std::ws, item, separator);) items.push_back(item);
  return items;
}

bool to_switch(const std::string& value) {
  if (value == "1" || value == "True" || value == "true") return true;
  if (value == "0" || value == "False" || value == "false") return false;
  throw Error("'" + value + "' is neither true nor false", "give 1 or 0");
}

int64_t to_count(const std::string& value, int64_t most = INT64_MAX) {
  int64_t count = -1;
  const char* const end = value.data() + value.size();
  if (std::from_chars(value.data(), end, count).ptr == end && count >= 0 && count <= most)
    return count;
  throw Error("'" + value + "' is not a number from 0 to " + std::to_string(most));
}

/// "x:1x3,mask:1x8". A name's second entry is for the second profile, and so on.
void read_shapes(const std::string& list, Dims ShapeRange::* bound,
                 std::vector<Profile>& profiles) {
  std::map<std::string, size_t> seen;
  for (const std::string& entry : split(list, ',')) {
    const size_t colon = entry.rfind(':');
    if (colon == std::string::npos || colon + 1 == entry.size())
      throw Error("'" + entry + "' is not a name and a shape", "write it as image:1x3x224x224");
    const std::string name = entry.substr(0, colon);
    const size_t number = seen[name]++;
    if (number == profiles.size()) profiles.emplace_back();
    for (const std::string& size : split(entry.substr(colon + 1), 'x'))
      (profiles[number][name].*bound).push_back(to_count(size));
  }
}

void require_whole_ranges(const std::vector<Profile>& profiles) {
  for (const Profile& profile : profiles) {
    for (const auto& [name, range] : profile) {
      if (range.min.size() == range.opt.size() && range.max.size() == range.opt.size()) continue;
      throw Error("the least, opt and greatest shapes of '" + name + "' do not match",
                  "give it in all three, as often and with as many sizes");
    }
  }
}

using Reader = std::function<void(const std::string& value)>;

std::map<std::string, Reader> readers_for(Settings& settings) {
  BuildOptions& build = settings.build;
  const auto flag = [](bool& field) {
    return [&](const auto& value) { field = to_switch(value); };
  };
  const auto shapes = [&](Dims ShapeRange::* bound) {
    return [&, bound](const auto& value) { read_shapes(value, bound, settings.profiles); };
  };
  return {
      {"fp16", flag(build.fp16)},
      {"bf16", flag(build.bf16)},
      {"tf32", flag(build.tf32)},
      {"int8", flag(build.int8)},
      {"sparse_weights", flag(build.sparse_weights)},
      {"whole_graph", flag(settings.whole_graph)},
      {"min_shapes", shapes(&ShapeRange::min)},
      {"opt_shapes", shapes(&ShapeRange::opt)},
      {"max_shapes", shapes(&ShapeRange::max)},
      {"calibration_cache", [&](const auto& path) { build.scales = read_calibration_cache(path); }},
      {"workspace", [&](const auto& value) { build.workspace = to_count(value); }},
      {"optimization_level",
       [&](const auto& value) { build.optimization_level = static_cast<int>(to_count(value, 5)); }},
      {"cache_folder", [&](const auto& path) { settings.cache_folder = path; }},
      {"stream",
       [&](const auto& value) { settings.stream = reinterpret_cast<void*>(to_count(value)); }},
      {"exclude",
       [&](const auto& list) {
         for (const std::string& name : split(list, ',')) settings.excluded_operators.insert(name);
       }},
      {"plugins",
       [](const auto& list) {
         for (const std::string& path : split(list, ';')) load_plugins(path);
       }},
      // onnxruntime has chosen the device by it.
      {"device_id", [](const auto&) {}},
  };
}

}  // namespace

Settings read_settings(const ort::Strings& options) {
  Settings settings;
  const std::map<std::string, Reader> readers = readers_for(settings);
  for (const auto& [name, value] : options) {
    if (!readers.contains(name)) {
      std::string known;
      for (const auto& entry : readers) known += (known.empty() ? "" : ", ") + entry.first;
      throw Error("burnish's provider has no option '" + name + "'", "its options are " + known);
    }
    try {
      readers.at(name)(value);
    } catch (const Error& error) {
      throw Error(error.cause(), error.remedy(), "the option '" + name + "' cannot be used");
    }
  }
  require_whole_ranges(settings.profiles);
  if (!settings.build.int8 && options.contains("calibration_cache"))
    throw Error("calibration_cache has no effect without int8", "set int8 too");
  return settings;
}

}  // namespace burnish::provider
