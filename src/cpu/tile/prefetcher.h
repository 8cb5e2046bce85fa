#pragma once

#include <algorithm>
#include <array>

#include "cpu/simd/routines.h"

namespace burnish::cpu {

/// Only a tile's first and last passes touch memory, which would idle during the others. So each
/// pass fetches a share of what follows the tile in each operand.
class Prefetcher {
 public:
  /// With fewer than two passes, it does nothing.
  explicit Prefetcher(int passes) : passes_(passes) {}

  void begin_tile() { noted_ = 0; }

  void note(const Rows& tile, int64_t rows, int64_t row_bytes) {
    if (passes_ < 2 || noted_ == streams_.size() || (rows > 1 && tile.pitch != row_bytes)) return;
    const auto bytes = static_cast<uint32_t>(rows * row_bytes);
    streams_[noted_++] = {tile.data + bytes, bytes, (bytes / passes_) + 1};
    used_ = std::max(used_, noted_);
  }

  void fetch_share() {
    constexpr int64_t kLine = 64;
    for (size_t i = 0; i < used_; ++i) {
      Stream& stream = streams_[i];
      for (const int64_t rest = std::max<int64_t>(stream.left - stream.share, 0);
           stream.left > rest; stream.left -= kLine, stream.next += kLine) {
        __builtin_prefetch(stream.next, 0, 2);
      }
    }
  }

 private:
  struct Stream {
    const char* next = nullptr;
    int64_t left = 0;
    int64_t share = 0;
  };

  uint32_t passes_;
  std::array<Stream, 4> streams_;
  size_t noted_ = 0;
  size_t used_ = 0;
};

}  // namespace burnish::cpu
