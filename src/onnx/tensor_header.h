#pragma once

#include "onnx/proto.h"
#include "onnx/wire.h"

namespace burnish::onnx {

struct TensorHeader {
  /// ONNX's number for it.
  int64_t type = 0;
  Dims dims;
  /// If its data lies in the message as raw bytes.
  std::string_view raw;
};

/// Reads none of the elements.
inline TensorHeader tensor_header(const TensorProto& tensor) {
  return parse_checked([&] {
    TensorHeader header;
    for (Fields field(tensor.message); field.next();) {
      if (field.tag() == (tensor.sparse ? 3 : 1)) {
        field.append_sizes(header.dims);
      } else if (tensor.sparse && field.tag() == 1) {
        header.type = tensor_header({{}, field.bytes()}).type;
      } else if (!tensor.sparse && field.tag() == 2) {
        header.type = field.integer();
      } else if (!tensor.sparse && field.tag() == 9) {
        header.raw = field.bytes();
      }
    }
    return header;
  });
}

}  // namespace burnish::onnx
