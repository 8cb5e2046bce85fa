#include "cli/options.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "cli/console.h"
#include "cli/flags.h"
#include "cli/values.h"
#include "support/error.h"

namespace burnish::cli {
namespace {

std::vector<std::string_view> names_of(const ForeignFlags& flags) {
  std::vector<std::string_view> names;
  for (std::string_view rest = flags.names; !rest.empty();) {
    names.push_back(rest.substr(0, rest.find(' ')));
    rest.remove_prefix(std::min(rest.size(), names.back().size() + 1));
  }
  return names;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < to.size(); ++i) {
      const size_t change = std::tolower(letter) == std::tolower(to[i]) ? 0 : 1;
      const size_t cost = std::min({diagonal + change, row[i] + 1, row[i + 1] + 1});
      diagonal = std::exchange(row[i + 1], cost);
    }
  }
  return row.back();
}

std::string_view nearest_flag(std::string_view name) {
  std::vector<std::string_view> known;
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) known.push_back(flag.name);
  }
  for (const ForeignFlags& flags : foreign_flags()) {
    if (flags.treatment != ForeignFlags::Treatment::ignored) continue;
    std::ranges::copy(names_of(flags), std::back_inserter(known));
  }
  return std::ranges::min(known, {}, [&](auto other) { return edit_distance(name, other); });
}

class Parser {
 public:
  explicit Parser(std::span<const std::string> arguments) : rest_(arguments) {}

  Options parse() {
    while (!rest_.empty()) read(take());
    if (!faults_.empty() && !options_.help) {
      throw Error(join(faults_, "\n          "),
                  text("--help lists the flags of this tool, {}", tool_identity()),
                  "the command line is not understood");
    }
    if (!options_.load_engine.empty() && !build_flags_.empty()) {
      options_.warnings.push_back(
          text("the engine is already built, so these are ignored: {}", join(build_flags_, " ")));
    }
    return std::move(options_);
  }

 private:
  std::string_view take() {
    const std::string_view word = rest_.front();
    rest_ = rest_.subspan(1);
    return word;
  }

  bool next_is_plain_word() const { return !rest_.empty() && !rest_.front().starts_with('-'); }

  void read(std::string_view word) {
    if (word == "-h") word = "--help";
    if (!word.starts_with('-')) {
      faults_.push_back(word.ends_with(".onnx")
                            ? text("'{0}' is not a flag; write --onnx={0}", word)
                            : text("'{}' is neither a flag nor a command", word));
      return;
    }
    const std::string_view spelled = word.substr(0, word.find('='));
    const std::string_view name =
        spelled.substr(std::min(spelled.find_first_not_of('-'), spelled.size()));
    const auto value =
        spelled == word ? std::nullopt : std::optional(word.substr(spelled.size() + 1));
    if (spelled.size() == name.size() + 2 && (read_own(name, value) || read_foreign(name))) return;
    faults_.push_back(text("unknown flag {}; the nearest is --{}", spelled, nearest_flag(name)));
  }

  bool read_own(std::string_view name, std::optional<std::string_view> value) {
    for (const FlagGroup& group : flag_groups()) {
      const auto flag = std::ranges::find(group.flags, name, &Flag::name);
      if (flag == group.flags.end()) continue;
      if (group.only_for_building) build_flags_.push_back(text("--{}", name));
      apply(*flag, value);
      return true;
    }
    return false;
  }

  void apply(const Flag& flag, std::optional<std::string_view> value) {
    if (flag.value.empty()) {
      if (value && *value != "true" && *value != "1") {
        options_.warnings.push_back(text(
            "--{} is a switch, so it is on, and its value '{}' is ignored", flag.name, *value));
      }
    } else if (value && value->empty() && next_is_plain_word()) {
      value = take();
      options_.warnings.push_back(text("reading '--{0}= {1}' as '--{0}={1}'", flag.name, *value));
    } else if (!value || value->empty()) {
      faults_.push_back(text("--{0} needs a value; write --{0}={1}", flag.name,
                             next_is_plain_word() ? take() : flag.value));
      return;
    }
    try {
      flag.apply(options_, value.value_or(""));
    } catch (const Error& error) {
      faults_.push_back(text("--{}: {}; {}", flag.name, error.cause(), error.remedy()));
    }
  }

  bool read_foreign(std::string_view name) {
    for (const ForeignFlags& flags : foreign_flags()) {
      const auto matches = [&](std::string_view known) { return name_matches(known, name); };
      if (std::ranges::none_of(names_of(flags), matches)) continue;
      if (flags.treatment == ForeignFlags::Treatment::ignored) {
        options_.warnings.push_back(text("--{} is ignored: {}", name, flags.reason));
      } else {
        faults_.push_back(text("--{} is not supported: {}", name, flags.reason));
      }
      return true;
    }
    return false;
  }

  std::span<const std::string> rest_;
  Options options_;
  std::vector<std::string> faults_;
  std::vector<std::string> build_flags_;
};

// trtexec's rules: a missing bound borrows its neighbour, and --shapes alone gives all three.
void settle_ranges(Options& options) {
  std::set<std::string> names;
  for (const NamedShapes* shapes :
       {&options.min_shapes, &options.opt_shapes, &options.max_shapes}) {
    for (const auto& entry : *shapes) names.insert(entry.first);
  }
  for (const std::string& name : names) {
    const Dims* min = find_named(options.min_shapes, name);
    const Dims* opt = find_named(options.opt_shapes, name);
    const Dims* max = find_named(options.max_shapes, name);
    const bool partial = min == nullptr || opt == nullptr || max == nullptr;
    if (opt == nullptr) opt = max != nullptr ? max : min;
    const ShapeRange range{*(min != nullptr ? min : opt), *opt, *(max != nullptr ? max : opt)};
    options.build.shapes[name] = range;
    if (partial) {
      options.warnings.push_back(
          text("the range of '{}' is incomplete, so it becomes min {}, opt {}, max {}", name,
               format_dims(range.min), format_dims(range.opt), format_dims(range.max)));
    }
  }
  for (const auto& entry : options.run_shapes) {
    const auto covers = [&](const std::string& name) { return name_matches(name, entry.first); };
    if (std::ranges::any_of(names, covers)) continue;
    options.build.shapes[entry.first] = {entry.second, entry.second, entry.second};
  }
}

void settle_precision(Options& options) {
  BuildOptions& build = options.build;
  const bool by_layer = !build.layer_precisions.empty() || !build.layer_output_types.empty();
  if (options.strongly_typed && (build.fp16 || build.bf16 || build.int8 || by_layer)) {
    throw Error("--stronglyTyped keeps the model's types, which the precision flags would change",
                "leave out either it, or --fp16, --bf16, --int8, --best and the layers' types");
  }
  if (!options.calibration_cache.empty() && !build.int8)
    throw Error("--calib has no effect without --int8", "add --int8, or leave --calib out");
  if (by_layer && !options.precision_constraints) {
    options.warnings.emplace_back(
        "--layerPrecisions and --layerOutputTypes are ignored without --precisionConstraints=obey");
    build.layer_precisions.clear();
    build.layer_output_types.clear();
  }
}

std::string wrapped(const std::vector<std::string_view>& names) {
  constexpr size_t kWidth = 100;
  std::string lines;
  std::string line = " ";
  for (const std::string_view name : names) {
    if (line.size() + name.size() + 3 > kWidth) lines += std::exchange(line, " ") + "\n";
    line += text(" --{}", name);
  }
  return lines + line + "\n";
}

}  // namespace

Options parse_options(std::span<const std::string> arguments) {
  Options options = Parser(arguments).parse();
  if (options.help || options.version) return options;
  if (!options.load_engine.empty()) {
    if (!options.onnx.empty()) {
      options.warnings.emplace_back("--onnx is ignored, since --loadEngine is given");
    }
    return options;
  }
  if (options.onnx.empty()) {
    throw Error("no model was given", "give --onnx=FILE or --loadEngine=FILE; see --help");
  }
  settle_precision(options);
  settle_ranges(options);
  return options;
}

std::string describe_flags() {
  std::string help;
  for (const FlagGroup& group : flag_groups()) {
    help += text("\n{}:\n", group.title);
    for (const Flag& flag : group.flags) {
      const std::string usage =
          text("--{}{}{}", flag.name, flag.value.empty() ? "" : "=", flag.value);
      help += text("  {:<32}{}\n", usage, flag.help);
    }
  }
  std::vector<std::string_view> ignored;
  for (const ForeignFlags& flags : foreign_flags()) {
    if (flags.treatment != ForeignFlags::Treatment::ignored) continue;
    std::ranges::copy(names_of(flags), std::back_inserter(ignored));
  }
  return help + "\nAccepted for trtexec's sake, and ignored with a warning:\n" + wrapped(ignored);
}

}  // namespace burnish::cli
