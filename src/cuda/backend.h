#pragma once

#include <memory>

#include "plan/backend.h"

namespace burnish::cuda {

/// Throws an Error that says why, if GPU `index` cannot be used.
std::shared_ptr<Backend> make_backend(int index, const TacticOptions& options);

}  // namespace burnish::cuda
