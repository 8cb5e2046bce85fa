#include "runtime.h"

#include <array>
#include <cstdlib>
#include <cstring>

namespace burnish::ort {
namespace {

/// onnxruntime numbers types as ONNX does, up to those that it added in another order.
int as_in_onnx(int type) {
  constexpr int kFirstOfItsOwn = 24;
  constexpr std::array kItsOwn{DataType::u2, DataType::i2, DataType::f8e8m0};
  if (type < kFirstOfItsOwn) return type;
  const size_t position = type - kFirstOfItsOwn;
  return position < kItsOwn.size() ? static_cast<int>(kItsOwn[position]) : 0;
}

}  // namespace

void raise(Status* status) {
  const Owned<Status, ReleaseStatus> owned(status);
  if (owned) throw Error(std::string("onnxruntime says: ") + GetErrorMessage(status));
}

Status* connect(const ApiBase& base) {
  const auto* main = static_cast<const Tables::Entry*>(base.table_for(kVersion));
  tables.main = main != nullptr ? main : static_cast<const Tables::Entry*>(base.table_for(1));
  return guarded([&] {
    if (main == nullptr) {
      throw Error(std::string("burnish needs onnxruntime 1.23 or later, not ") + base.release(),
                  "upgrade onnxruntime");
    }
    tables.providers = GetEpApi();
    tables.release = std::atoi(std::strchr(base.release(), '.') + 1);
  });
}

Strings read_pairs(const Pairs& pairs) {
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  GetKeyValuePairs(&pairs, &keys, &values, &count);
  Strings strings;
  for (size_t i = 0; i < count; ++i) strings[keys[i]] = values[i];
  return strings;
}

Owned<Pairs, ReleaseKeyValuePairs> make_pairs(const Strings& strings) {
  Pairs* pairs = nullptr;
  CreateKeyValuePairs(&pairs);
  for (const auto& [key, value] : strings) AddKeyValuePair(pairs, key.c_str(), value.c_str());
  return Owned<Pairs, ReleaseKeyValuePairs>(pairs);
}

TensorShape shape_of(const TensorType* type) {
  return {as_in_onnx(GetTensorElementType(type)),
          list_of<int64_t>(type, GetDimensionsCount, GetDimensions)};
}

TensorShape shape_of(const Value* tensor) {
  const Owned<TensorType, ReleaseTensorTypeAndShapeInfo> type(GetTensorTypeAndShape(tensor));
  return shape_of(type.get());
}

Log log_to(const Logger* logger) {
  // The two scales run in opposite directions.
  constexpr int kLast = static_cast<int>(Severity::verbose);
  const auto sink = [logger](Severity severity, std::string_view message) {
    const auto level = static_cast<Level>(kLast - static_cast<int>(severity));
    Logger_LogMessage(logger, level, std::string(message).c_str(), "burnish", 0, "provider");
  };
  const int least = static_cast<int>(Logger_GetLoggingSeverityLevel(logger));
  return {sink, static_cast<Severity>(std::max(kLast - least, 0))};
}

}  // namespace burnish::ort
