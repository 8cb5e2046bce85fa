#include "cli/options.h"

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include "cli/console.h"
#include "cli/flags.h"
#include "cli/values.h"
#include "support/error.h"

namespace burnish::cli {
namespace {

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

std::vector<std::string_view> ignored_flags() {
  std::vector<std::string_view> names;
  for (const ForeignFlags& flags : foreign_flags()) {
    if (flags.treatment != ForeignFlags::Treatment::ignored) continue;
    std::ranges::copy(split(flags.names, ' '), std::back_inserter(names));
  }
  return names;
}

std::vector<std::string_view> accepted_flags() {
  std::vector<std::string_view> known;
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) known.push_back(flag.name);
  }
  std::ranges::copy(ignored_flags(), std::back_inserter(known));
  return known;
}

std::string_view nearest_flag(std::string_view name) {
  return std::ranges::min(accepted_flags(), {}, std::bind_front(edit_distance, name));
}

// As in trtexec, a model that is given beside an engine is for refitting it. So is a calibration.
void settle_refit(Options& options) {
  if (options.load_engine.empty()) return;
  if (options.refit && options.refit_file.empty())
    options.refit_file = std::exchange(options.onnx, {});
  if (!options.refit_file.empty()) std::erase(options.build_flags, "--calib");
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
    settle_refit(options_);
    if (!options_.load_engine.empty() && !options_.build_flags.empty()) {
      options_.warnings.push_back(text("the engine is already built, so these are ignored: {}",
                                       join(options_.build_flags, " ")));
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
    if (spelled.size() == name.size() + 2 && (read_own(name, value) || read_foreign(name, value)))
      return;
    faults_.push_back(text("unknown flag {}; the nearest is --{}", spelled, nearest_flag(name)));
  }

  bool read_own(std::string_view name, std::optional<std::string_view> value) {
    for (const FlagGroup& group : flag_groups()) {
      const auto flag = std::ranges::find(group.flags, name, &Flag::name);
      if (flag == group.flags.end()) continue;
      if (group.only_for_building) options_.build_flags.push_back(text("--{}", name));
      apply(*flag, value);
      return true;
    }
    return false;
  }

  void apply(const Flag& flag, std::optional<std::string_view> value) {
    if (flag.value.empty()) {
      value = value.value_or("true");
    } else if (value && value->empty() && next_is_plain_word()) {
      value = take();
      options_.warnings.push_back(text("reading '--{0}= {1}' as '--{0}={1}'", flag.name, *value));
    } else if (!value || value->empty()) {
      faults_.push_back(text("--{0} needs a value; write --{0}={1}", flag.name,
                             next_is_plain_word() ? take() : flag.value));
      return;
    }
    try {
      flag.apply(options_, *value);
    } catch (const Error& error) {
      faults_.push_back(text("--{}: {}; {}", flag.name, error.cause(), error.remedy()));
    }
  }

  bool read_foreign(std::string_view name, std::optional<std::string_view> value) {
    for (const ForeignFlags& flags : foreign_flags()) {
      const auto matches = [&](std::string_view known) { return name_matches(known, name); };
      if (std::ranges::none_of(split(flags.names, ' '), matches)) continue;
      if (value == "false") return true;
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
};

// trtexec's rules: a missing bound borrows its neighbour, and --shapes alone gives all three.
Profile ranges_of(const ShapeBounds& bounds, Options& options) {
  Profile ranges;
  std::set<std::string> names;
  for (const NamedShapes* shapes : {&bounds.min, &bounds.opt, &bounds.max}) {
    for (const auto& entry : *shapes) names.insert(entry.first);
  }
  for (const std::string& name : names) {
    const Dims* min = find_named(bounds.min, name);
    const Dims* opt = find_named(bounds.opt, name);
    const Dims* max = find_named(bounds.max, name);
    const bool partial = min == nullptr || opt == nullptr || max == nullptr;
    if (opt == nullptr) opt = max != nullptr ? max : min;
    const ShapeRange range{*(min != nullptr ? min : opt), *opt, *(max != nullptr ? max : opt)};
    ranges[name] = range;
    if (partial) {
      options.warnings.push_back(
          text("the range of '{}' is incomplete, so it becomes min {}, opt {}, max {}", name,
               format_dims(range.min), format_dims(range.opt), format_dims(range.max)));
    }
  }
  for (const auto& entry : options.run_shapes) {
    const auto covers = [&](const std::string& name) { return name_matches(name, entry.first); };
    if (std::ranges::any_of(names, covers)) continue;
    ranges[entry.first] = {entry.second, entry.second, entry.second};
  }
  return ranges;
}

void settle_profiles(Options& options) {
  if (options.profiles.empty()) options.profiles[0] = {};
  int64_t expected = 0;
  for (const auto& [number, bounds] : options.profiles) {
    if (number != expected++) {
      throw Error(text("there is a profile {}, but no profile {}", number, expected - 1),
                  "number the profiles from 0, with no gaps");
    }
    if (options.profiles.size() > 1 && bounds.min.empty() && bounds.opt.empty() &&
        bounds.max.empty()) {
      throw Error(text("profile {} has no shapes", number),
                  "follow each --profile=N with its --minShapes, --optShapes and --maxShapes");
    }
    (number == 0 ? options.build.shapes : options.build.more_profiles.emplace_back()) =
        ranges_of(bounds, options);
  }
  check_profile(options.timing.profile, options.profiles.size());
}

void check_samples(Options& options) {
  for (const auto& [number, sample] : options.samples) {
    if (options.samples.size() == 1 || !sample.outputs.empty()) continue;
    throw Error(text("pair {} has no reference outputs", number),
                "follow each --refPair=N with its --loadInputs and --loadRefOutputs");
  }
  const AccuracyOptions& accuracy = options.accuracy;
  if (accuracy.loss != AccuracyOptions::Loss::l0 && !accuracy.threshold) {
    throw Error("this --accuracyAlgorithm has no usual threshold",
                "give the most loss that may pass, with --accuracyThreshold");
  }
  if (accuracy.loss != AccuracyOptions::Loss::l0 && (accuracy.atol || accuracy.rtol))
    options.warnings.emplace_back("--atol and --rtol are ignored, since only l0 uses them");
}

void settle_timing_cache(Options& options) {
  if (options.builder_cache || options.build.timing_cache.empty()) return;
  options.warnings.emplace_back("--timingCacheFile is ignored, since --noBuilderCache is given");
  options.build.timing_cache.clear();
}

void settle_precision(Options& options) {
  BuildOptions& build = options.build;
  if (std::ranges::count(options.build_flags, "--fp16") == 0) build.fp16 = options.best;
  if (std::ranges::count(options.build_flags, "--int8") == 0) build.int8 = options.best;
  const bool by_layer = !build.layer_precisions.empty() || !build.layer_output_types.empty();
  if (options.strongly_typed && by_layer) {
    throw Error("--stronglyTyped keeps the model's types, which the layers' types would change",
                "leave out either it, or --layerPrecisions and --layerOutputTypes");
  }
  if (options.strongly_typed && (build.fp16 || build.bf16 || build.int8)) {
    options.warnings.emplace_back(
        "--fp16, --bf16, --int8 and --best are ignored, since --stronglyTyped keeps the model's "
        "types");
    build.fp16 = build.bf16 = build.int8 = false;
  }
  if (!options.calibration_cache.empty() && !build.int8) {
    if (access(options.calibration_cache.c_str(), F_OK) != 0)
      throw Error(text("--calib names no file: '{}'", options.calibration_cache), "check the path");
    options.warnings.emplace_back("--calib is ignored without --int8");
    options.calibration_cache.clear();
  }
  if (by_layer && !options.precision_constraints) {
    options.warnings.emplace_back(
        "--layerPrecisions and --layerOutputTypes are ignored under --precisionConstraints=none");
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

SampleFiles first_sample(const Options& options) {
  return options.samples.empty() ? SampleFiles() : options.samples.begin()->second;
}

bool has_references(const Options& options) { return !first_sample(options).outputs.empty(); }

void check_profile(size_t profile, size_t count) {
  if (profile < count) return;
  throw Error(text("--useProfile names profile {}, but the last is {}", profile, count - 1),
              "choose one of the engine's, or build more with --profile=N");
}

Options parse_options_without_model(std::span<const std::string> arguments) {
  Options options = Parser(arguments).parse();
  if (options.help || options.version) return options;
  check_samples(options);
  if (options.load_engine.empty()) {
    settle_precision(options);
    settle_profiles(options);
    settle_timing_cache(options);
  } else if (!options.onnx.empty()) {
    options.warnings.emplace_back("--onnx is ignored, since --loadEngine is given without --refit");
  }
  return options;
}

Options parse_options(std::span<const std::string> arguments) {
  Options options = parse_options_without_model(arguments);
  if (options.help || options.version) return options;
  if (!has_references(options) && options.accuracy != AccuracyOptions()) {
    throw Error("the flags for accuracy have nothing to compare the outputs with",
                "give --loadRefOutputs, or use burnish verify");
  }
  if (options.engine_version && has_references(options))
    throw Error("--getPlanVersionOnly runs nothing, so it checks no outputs", "leave it out");
  if (!options.load_engine.empty()) return options;
  if (options.engine_version)
    throw Error("--getPlanVersionOnly reads a saved engine", "name it with --loadEngine=FILE");
  if (options.onnx.empty())
    throw Error("no model was given", "give --onnx=FILE or --loadEngine=FILE; see --help");
  return options;
}

bool is_accepted_flag(std::string_view word) {
  if (!word.starts_with("--")) return false;
  const std::string_view name = word.substr(2, word.find('=') - 2);
  return std::ranges::count(accepted_flags(), name) > 0;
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
  return help + "\nAccepted for trtexec's sake, and ignored with a warning:\n" +
         wrapped(ignored_flags());
}

}  // namespace burnish::cli
