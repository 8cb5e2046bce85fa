// What a builder needs of a network.
#pragma once

#include <NvInfer.h>

#include "burnish/model.h"
#include "common.h"

namespace burnish::compat {

nv::INetworkDefinition* make_network(nv::IBuilder& builder, Reporter reporter,
                                     nv::NetworkDefinitionCreationFlags flags);

/// The network as a model. `options` come with the config's flags and profiles, and gain what the
/// network decides: outputs, types, fixed shapes, precisions, and scales for dynamic ranges.
/// An implicit batch becomes the first axis of each input and output, with no fixed size.
OnnxModel lower_network(const nv::INetworkDefinition& network, const nv::IBuilderConfig& config,
                        BuildOptions& options);

}  // namespace burnish::compat
