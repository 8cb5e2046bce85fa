// Checked access to protobuf fields. Only the reader includes protozero.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "support/error.h"
#include "support/limits.h"

namespace burnish::onnx {

/// Iterates over a message's fields. protozero only asserts a field's wire type; this checks it.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Skips the current field if it has not been read.
  bool next() {
    if (unread_) reader_.skip();
    return unread_ = reader_.next();
  }
  uint32_t tag() const { return reader_.tag(); }

  int64_t integer() { return take(Wire::varint).get_int64(); }
  float real() { return take(Wire::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// Repeated numbers, packed or not.
  void append(std::vector<int64_t>& to) {
    if (!packed()) return to.push_back(integer());
    for (const int64_t value : take(Wire::length_delimited).get_packed_int64()) to.push_back(value);
  }
  /// The same for a tensor's sizes, of which there can be few.
  void append_sizes(std::vector<int64_t>& to) {
    constexpr size_t kLongestVarint = 10;
    if (packed()) {
      protozero::pbf_reader ahead = reader_;
      limits::kRank.check(ahead.get_view().size() / kLongestVarint);
    }
    append(to);
    limits::kRank.check(to.size());
  }
  void append(std::vector<float>& to) {
    if (!packed()) return to.push_back(real());
    for (const float value : take(Wire::length_delimited).get_packed_float()) to.push_back(value);
  }
  void append(std::vector<double>& to) {
    if (!packed()) return to.push_back(take(Wire::fixed64).get_double());
    for (const double value : take(Wire::length_delimited).get_packed_double()) to.push_back(value);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool packed() const { return reader_.wire_type() == Wire::length_delimited; }
  protozero::pbf_reader& take(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

/// Calls `parse`, turning protozero's exceptions into an Error.
template <class Parse>
auto parse_checked(Parse parse) {
  try {
    return parse();
  } catch (const protozero::end_of_buffer_exception&) {
    throw Error("it is cut short, or is not an ONNX model", "copy or export the model again");
  } catch (const protozero::exception&) {
    throw Error("it is damaged, or is not an ONNX model", "copy or export the model again");
  }
}

}  // namespace burnish::onnx
