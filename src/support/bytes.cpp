#include "support/bytes.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdlib>

#include "support/error.h"

namespace burnish {

Bytes::Bytes(std::string contents) {
  auto owner = std::make_shared<const std::string>(std::move(contents));
  view_ = *owner;
  owner_ = std::move(owner);
}

std::shared_ptr<void> allocate_host(size_t bytes) {
  constexpr size_t kAlignment = 64;
  void* memory = nullptr;
  if (posix_memalign(&memory, kAlignment, bytes == 0 ? 1 : bytes) != 0) {
    throw Error(text("out of host memory while allocating {} bytes", bytes),
                "use smaller shapes, or free some memory");
  }
  return {memory, std::free};
}

uint64_t checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return text("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace burnish
