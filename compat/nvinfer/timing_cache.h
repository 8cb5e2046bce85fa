#pragma once

#include <NvInfer.h>

#include <mutex>

#include "common.h"

namespace burnish::compat {

/// Any thread may use it, as builds that run at once do.
class TimingCache : public nv::ITimingCache {
 public:
  TimingCache(std::string_view contents, Reporter reporter);
  /// Another view of the same choices, for a config, which may outlive the caller's.
  explicit TimingCache(const TimingCache* shared)
      : reporter_(shared->reporter_), store_(shared->store_) {}

  nv::IHostMemory* serialize() const noexcept override;
  bool combine(const nv::ITimingCache& other, bool ignore_mismatch) noexcept override;
  bool reset() noexcept override;
  int64_t queryKeys(nv::TimingCacheKey* keys, int64_t capacity) const noexcept override;
  nv::TimingCacheValue query(const nv::TimingCacheKey& key) const noexcept override;
  bool update(const nv::TimingCacheKey& key, const nv::TimingCacheValue& value) noexcept override;

  /// Calls `build` with the path of a file that holds the choices, and then takes in what it has
  /// added. Returns whether it added any.
  bool lend(const std::function<void(const std::string& path)>& build) const;

 private:
  struct Store {
    std::mutex mutex;
    std::string contents;
  };

  std::string contents() const;
  bool refuse_editing() const;

  Reporter reporter_;
  std::shared_ptr<Store> store_;
};

}  // namespace burnish::compat
