#include "timing_cache.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "burnish/interop.h"

namespace burnish::compat {
namespace {

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code ignored;
    path_ = std::filesystem::temp_directory_path(ignored) / "burnish-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr)
      throw Error("there is no folder for the timing cache's file",
                  "set TMPDIR to one that can be written");
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace

TimingCache::TimingCache(std::string_view contents, Reporter reporter)
    : reporter_(std::move(reporter)), store_(std::make_shared<Store>()) {
  try {
    store_->contents = merge_timing_caches({}, contents);
  } catch (const Error& error) {
    reporter_.say(Level::kWARNING, error.cause() + ", so an empty one is used");
    store_->contents = merge_timing_caches({}, {});
  }
}

std::string TimingCache::contents() const {
  const std::lock_guard lock(store_->mutex);
  return store_->contents;
}

nv::IHostMemory* TimingCache::serialize() const noexcept {
  return reporter_.attempt<nv::IHostMemory*>(nullptr, [&] {
    const std::string text = contents();
    const std::span bytes = std::as_bytes(std::span(text));
    return make_host_memory({bytes.begin(), bytes.end()});
  });
}

bool TimingCache::combine(const nv::ITimingCache& other, bool /*ignore_mismatch*/) noexcept {
  return reporter_.succeeds([&] {
    const std::string theirs = static_cast<const TimingCache&>(other).contents();
    const std::lock_guard lock(store_->mutex);
    store_->contents = merge_timing_caches(theirs, store_->contents);
  });
}

bool TimingCache::reset() noexcept {
  return reporter_.succeeds([&] {
    const std::lock_guard lock(store_->mutex);
    store_->contents = merge_timing_caches({}, {});
  });
}

bool TimingCache::refuse_editing() const {
  return reporter_.refuse("editing a timing cache", "its entries are not TensorRT's tactics");
}

int64_t TimingCache::queryKeys(nv::TimingCacheKey* /*keys*/, int64_t /*capacity*/) const noexcept {
  refuse_editing();
  return -1;
}

nv::TimingCacheValue TimingCache::query(const nv::TimingCacheKey& /*key*/) const noexcept {
  refuse_editing();
  return {nv::TimingCacheValue::kINVALID_TACTIC_HASH, -1};
}

bool TimingCache::update(const nv::TimingCacheKey& /*key*/,
                         const nv::TimingCacheValue& /*value*/) noexcept {
  return refuse_editing();
}

bool TimingCache::lend(const std::function<void(const std::string& path)>& build) const {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/timing.cache";
  const std::string before = contents();
  if (!(std::ofstream(path, std::ios::binary) << before << std::flush))
    throw Error("the timing cache cannot be written to " + path, "make room, or set TMPDIR");
  build(path);
  std::ostringstream after;
  after << std::ifstream(path, std::ios::binary).rdbuf();
  const std::lock_guard lock(store_->mutex);
  store_->contents = merge_timing_caches(store_->contents, after.view());
  return merge_timing_caches(before, after.view()) != before;
}

}  // namespace burnish::compat
