#pragma once

#include <list>
#include <map>

#include "cuda/device.h"
#include "plan/backend.h"

struct CUstream_st;
struct CUgraphExec_st;

namespace burnish::cuda {

std::unique_ptr<Event> make_event(const Gpu& gpu);

class GpuStream : public Stream {
 public:
  explicit GpuStream(Gpu gpu);
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  ~GpuStream() override;

  void copy(void* to, const void* from, size_t bytes) override;
  void fill(void* to, uint8_t byte, size_t bytes) override;
  void synchronize() override;
  void* handle() const override { return current_; }
  void redirect(void* handle) override;
  void replay(std::span<const int64_t> key, const std::function<void()>& launches) override;
  double measure(const std::function<void()>& launches) override;

  /// Kernels take turns to walk their data backwards. Each then starts on what the one before it
  /// wrote last, which is still in the cache.
  bool next_runs_backwards() { return alternates_ && (backwards_ = !backwards_); }

 private:
  using Graph = std::shared_ptr<CUgraphExec_st>;
  struct Recording {
    std::vector<int64_t> key;
    /// Null until the key is seen again.
    Graph graph;
  };

  /// Whether a caller is capturing the stream that work goes to.
  bool is_captured() const;
  Graph capture(const std::function<void()>& launches);

  Gpu gpu_;
  CUstream_st* own_ = nullptr;
  CUstream_st* current_ = nullptr;
  bool alternates_ = true;
  bool backwards_ = false;
  /// Most recently used first.
  std::list<Recording> recordings_;
  std::map<std::vector<int64_t>, std::list<Recording>::iterator> by_key_;
  std::vector<int64_t> key_;
};

}  // namespace burnish::cuda
