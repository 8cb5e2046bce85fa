#include "cli/suite.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/file.h"
#include "support/limits.h"

namespace burnish::cli {
namespace {

using Json = nlohmann::ordered_json;
using Strings = std::vector<std::string>;

constexpr const char* kLayout = "write it as docs/bench.md shows";

void write_json(const std::string& path, const Json& value) {
  write_file(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

template <class Interpret>
auto read_json(const std::string& path, const char* role, Interpret interpret) {
  const Bytes file = map_file(path, role);
  const std::string subject = text("the {} '{}' cannot be read", role, path);
  try {
    return interpret(Json::parse(file.view(), [](int depth, auto /*event*/, auto& /*value*/) {
      Limit{limits::kNesting.most, limits::kNesting.what, kLayout}.check(depth);
      return true;
    }));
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

Strings precision_flags(const std::string& precision) {
  if (precision == "fp32") return {"--noTF32"};
  if (precision == "tf32") return {};
  if (precision == "fp16" || precision == "bf16" || precision == "int8") return {"--" + precision};
  throw Error(text("there is no precision '{}'", precision),
              "choose from fp32, tf32, fp16, bf16 and int8");
}

std::string with_batch(std::string shapes, int64_t batch) {
  constexpr std::string_view kSlot = "{batch}";
  for (size_t at = 0; (at = shapes.find(kSlot)) != std::string::npos;) {
    shapes.replace(at, kSlot.size(), std::to_string(batch));
  }
  return shapes;
}

void add_rows(const Json& suite, const Json& model, const std::filesystem::path& folder,
              std::vector<SuiteRow>& rows) {
  require_keys_among(model, {"name", "onnx", "shapes", "precisions", "batches", "flags"});
  const std::filesystem::path onnx = folder / model.at("onnx").get<std::string>();
  const std::string shapes = model.value("shapes", "");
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
  for (const std::string& precision :
       model.value("precisions", suite.value("precisions", Strings{"tf32"}))) {
    for (const std::optional<int64_t> batch : batches) {
      SuiteRow row{model.value("name", onnx.stem().string()), precision, batch,
                   precision_flags(precision)};
      row.flags.push_back("--onnx=" + onnx.string());
      if (!shapes.empty()) row.flags.push_back("--shapes=" + with_batch(shapes, batch.value_or(1)));
      for (const Json* level : {&suite, &model}) {
        std::ranges::copy(level->value("flags", Strings()), std::back_inserter(row.flags));
      }
      rows.push_back(std::move(row));
    }
  }
}

}  // namespace

std::vector<SuiteRow> read_suite(const std::string& path) {
  return read_json(path, "suite", [&](const Json& suite) {
    require_keys_among(suite, {"models", "precisions", "batches", "flags"});
    std::vector<SuiteRow> rows;
    for (const Json& model : suite.at("models")) {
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
  write_json(path, toolchain);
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
  write_json(path, {{"toolchain", toolchain}, {"results", results}});
}

}  // namespace burnish::cli
