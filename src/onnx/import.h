#pragma once

#include "burnish/burnish.h"
#include "ir/graph.h"
#include "onnx/proto.h"

namespace burnish::onnx {

struct ModelSource {
  Bytes bytes;
  ExternalData external;
};

/// Of the options, it uses the shapes and the types of inputs and outputs.
Module import_model(const ModelSource& source, const BuildOptions& options);

}  // namespace burnish::onnx
