// Conveniences over abi.h.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "abi.h"
#include "burnish/log.h"
#include "burnish/types.h"

namespace burnish::ort {

/// Fills `tables`. Returns a status if this onnxruntime is too old.
Status* connect(const ApiBase& base);

/// Calls `work`, and turns what it throws into a status.
template <class Work>
Status* guarded(Work work) noexcept {
  // For the code of a provider's failure, Python would run the model again on another provider.
  constexpr int kGeneralFailure = 1;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return CreateStatus(kGeneralFailure, error.what());
  }
}

template <class T, const auto& kRelease>
using Owned = std::unique_ptr<T, std::remove_cvref_t<decltype(kRelease)>>;

template <class Item, class Whole, class Count, class Fill>
std::vector<Item> list_of(const Whole* whole, Count count, Fill fill) {
  std::vector<Item> items(count(whole));
  if (!items.empty()) fill(whole, items.data(), items.size());
  return items;
}

using Strings = std::map<std::string, std::string>;
Strings read_pairs(const Pairs& pairs);
Owned<Pairs, ReleaseKeyValuePairs> make_pairs(const Strings& strings);

struct TensorShape {
  /// As ONNX numbers them, or 0. It may be one that burnish lacks.
  int type = 0;
  Dims dims;
};
TensorShape shape_of(const TensorType* type);
TensorShape shape_of(const Value* tensor);

/// `logger` must outlive the result.
Log log_to(const Logger* logger);

}  // namespace burnish::ort
