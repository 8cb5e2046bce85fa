#include "cli/suite.h"

#include <filesystem>
#include <set>

#include "cli/json.h"
#include "cli/values.h"
#include "support/error.h"
#include "support/file.h"
#include "support/limits.h"

namespace burnish::cli {
namespace {

using Strings = std::vector<std::string>;

constexpr const char* kLayout = "write it as JSON in UTF-8, as docs/bench.md shows";

// The parser would let the last of two equal keys win.
Json parse_strictly(std::string_view contents) {
  std::vector<std::set<std::string>> keys;
  return Json::parse(contents, [&](int depth, Json::parse_event_t event, Json& value) {
    Limit{limits::kNesting.most, limits::kNesting.what, kLayout}.check(depth);
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second)
      throw Error(text("it has the key {} twice in one object", dump_json(value)), "keep one");
    return true;
  });
}

template <class Interpret>
auto read_json(const std::string& path, const char* role, Interpret interpret) {
  const Bytes file = map_file(path, role);
  const std::string subject = text("the {} '{}' cannot be read", role, path);
  try {
    return interpret(parse_strictly(file.view()));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw Error(std::string(message.substr(message.find(' ') + 1)), kLayout, subject);
  } catch (const Error& error) {
    throw Error(error.cause(), error.remedy(), subject);
  }
}

void require_keys_among(const Json& object, const Strings& known) {
  if (!object.is_object())
    throw Error(text("it has {} where an object belongs", object.type_name()), kLayout);
  for (const auto& item : object.items()) {
    if (std::ranges::find(known, item.key()) == known.end()) {
      throw Error(text("it has the unknown key '{}'", item.key()),
                  "choose from " + join(known, ", "));
    }
  }
}

/// Without `otherwise`, the key must be there.
template <class Value>
Value field(const Json& object, const char* key, std::optional<Value> otherwise = std::nullopt) {
  if (otherwise && !object.contains(key)) return *otherwise;
  const Json& value = object.at(key);
  try {
    return value.get<Value>();
  } catch (const Json::type_error& error) {
    const std::string_view message = error.what();
    throw Error(text("its '{}' is {:.60}: {}", key, dump_json(value),
                     message.substr(message.find(' ') + 1)),
                kLayout);
  }
}

Strings precision_flags(const std::string& precision) {
  if (precision == "fp32") return {"--noTF32"};
  if (precision == "tf32") return {};
  if (precision == "fp16" || precision == "bf16" || precision == "int8") return {"--" + precision};
  throw Error(text("there is no precision '{}'", precision),
              "choose from fp32, tf32, fp16, bf16 and int8");
}

std::string with_batch(const std::string& shapes, int64_t batch) {
  return replaced(shapes, "{batch}", std::to_string(batch));
}

std::string_view precision_of(const BuildOptions& build) {
  const DataType* every_layer = find_named(build.layer_precisions, "*");
  if (every_layer == nullptr || *every_layer == DataType::i8) {
    if (build.int8) return "int8";
    if (build.fp16) return "fp16";
    if (build.bf16) return "bf16";
  }
  for (const auto& [layer, type] : build.layer_precisions) {
    if (type == DataType::f16 || type == DataType::bf16) return flag_name_of(type);
  }
  return build.tf32 ? "tf32" : "fp32";
}

/// What `given` changes of the things that a row is labelled with. Empty if nothing.
std::string contradiction(const SuiteRow& row, const Options& labelled, const Options& given) {
  if (given.onnx != labelled.onnx) return text("the model '{}'", given.onnx);
  if (!given.refit_file.empty()) return text("the weights of '{}'", given.refit_file);
  if (precision_of(given.build) != row.precision) return std::string(precision_of(given.build));
  if (!row.batch) return {};
  for (const auto& [name, shape] : given.run_shapes) {
    const Dims* own = find_named(labelled.run_shapes, name);
    if (own != nullptr && *own != shape) return text("{} for '{}'", format_dims(shape), name);
  }
  return {};
}

/// `own` are the flags that follow from the label.
void check_label(const SuiteRow& row, const Strings& own) {
  std::string other;
  try {
    other = contradiction(row, parse_options(own), parse_options(row.flags));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the row fails when its turn comes
  }
  if (other.empty()) return;
  throw Error(text("the row of '{}' in {}{} has flags that ask for {}", row.model, row.precision,
                   row.batch ? text(" at batch {}", *row.batch) : "", other),
              "say that with the keys onnx, precisions, shapes and batches, and not with flags");
}

void add_rows(const Json& suite, const Json& model, const std::filesystem::path& folder,
              std::vector<SuiteRow>& rows) {
  require_keys_among(model, {"name", "onnx", "shapes", "precisions", "batches", "flags"});
  const std::filesystem::path onnx = folder / field<std::string>(model, "onnx");
  const std::string shapes = field<std::string>(model, "shapes", "");
  std::vector<std::optional<int64_t>> batches;
  if (with_batch(shapes, 1) != shapes) {
    for (const Json& batch : model.value("batches", suite.value("batches", Json::array({1})))) {
      if (!batch.is_number_integer() || batch < 1)
        throw Error(text("{} is not a batch size", batch.dump()), kLayout);
      batches.emplace_back(batch.get<int64_t>());
    }
  } else if (model.contains("batches") || suite.contains("batches")) {
    throw Error(
        text("it gives batch sizes, but the shapes of '{}' have no {{batch}}", onnx.string()),
        "write them as \"input:{batch}x3x224x224\", or give batches only to other models");
  } else {
    batches.emplace_back();
  }
  const auto precisions =
      field<Strings>(model, "precisions", field<Strings>(suite, "precisions", Strings{"tf32"}));
  if (precisions.empty() || batches.empty())
    throw Error(text("an empty list leaves nothing to measure of '{}'", onnx.string()), kLayout);
  for (const std::string& precision : precisions) {
    for (const std::optional<int64_t> batch : batches) {
      SuiteRow row{field<std::string>(model, "name", onnx.stem().string()), precision, batch,
                   precision_flags(precision)};
      row.flags.push_back("--onnx=" + onnx.string());
      if (!shapes.empty()) row.flags.push_back("--shapes=" + with_batch(shapes, batch.value_or(1)));
      const Strings own = row.flags;
      for (const Json* level : {&suite, &model}) {
        std::ranges::copy(field<Strings>(*level, "flags", Strings()),
                          std::back_inserter(row.flags));
      }
      check_label(row, own);
      rows.push_back(std::move(row));
    }
  }
}

}  // namespace

std::vector<SuiteRow> read_suite(const std::string& path) {
  return read_json(path, "suite", [&](const Json& suite) {
    require_keys_among(suite, {"models", "precisions", "batches", "flags"});
    std::vector<SuiteRow> rows;
    for (const Json& model : field<std::vector<Json>>(suite, "models")) {
      add_rows(suite, model, std::filesystem::path(path).parent_path(), rows);
    }
    if (rows.empty()) throw Error("it leaves nothing to measure", kLayout);
    return rows;
  });
}

ToolchainRecord read_lock(const std::string& path) {
  return read_json(path, "lock file", [](const Json& lock) { return lock.get<ToolchainRecord>(); });
}

void write_lock(const std::string& path, const ToolchainRecord& toolchain) {
  write_file(path, indented(toolchain));
}

void write_results(const std::string& path, const ToolchainRecord& toolchain,
                   const std::vector<SuiteRow>& rows) {
  Json results = Json::array();
  for (const SuiteRow& row : rows) {
    Json result{{"model", row.model},
                {"precision", row.precision},
                {"batch", row.batch ? Json(*row.batch) : Json()}};
    if (row.failure.empty()) {
      result["median_ms"] = row.median_ms;
      result["queries_per_second"] = row.queries_per_second;
      result["build_s"] = row.build_s;
    } else {
      result["failure"] = row.failure;
    }
    results.push_back(std::move(result));
  }
  write_file(path, indented({{"toolchain", toolchain}, {"results", results}}));
}

}  // namespace burnish::cli
