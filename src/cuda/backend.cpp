#include "cuda/backend.h"

namespace burnish::cuda {

std::shared_ptr<Backend> make_backend(int /*index*/, const TacticOptions& /*options*/) {
  throw Error("this build has no CUDA back end");
}

}  // namespace burnish::cuda
