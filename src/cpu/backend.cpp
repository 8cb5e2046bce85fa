#include "cpu/backend.h"

#include <chrono>
#include <cstring>

#include "reference/region.h"

namespace burnish::cpu {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

class HostEvent : public Event {
 public:
  void record(Stream& /*stream*/) override { time_ = Clock::now(); }
  void block(Stream& /*stream*/) override {}
  void synchronize() override {}
  double milliseconds_since(const Event& earlier) const override {
    return Milliseconds(time_ - static_cast<const HostEvent&>(earlier).time_).count();
  }

 private:
  Clock::time_point time_;
};

class HostStream : public Stream {
 public:
  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void fill(void* to, uint8_t byte, size_t bytes) override { std::memset(to, byte, bytes); }
  void synchronize() override {}
  double measure(const std::function<void()>& launches) override {
    const Clock::time_point start = Clock::now();
    launches();
    return Milliseconds(Clock::now() - start).count();
  }
};

class ScalarKernel : public Kernel {
 public:
  explicit ScalarKernel(Region region) : region_(std::move(region)) {}
  void launch(const Launch& launch) const override {
    if (const auto node = reference::run_region(region_, launch.operands, launch.symbols)) {
      *launch.fault = launch.fault_base + *node;
    }
  }

 private:
  Region region_;
};

class ScalarTactic : public Tactic {
 public:
  std::string_view name() const override { return "generic"; }
  Offer offer(const Region& /*region*/) override { return {{Config{}}}; }
  std::unique_ptr<Kernel> make(const Region& region, const Config& /*config*/) override {
    return std::make_unique<ScalarKernel>(region);
  }
};

class CpuBackend : public Backend {
 public:
  CpuBackend() { tactics_.push_back(std::make_unique<ScalarTactic>()); }

  std::string description() const override { return "the CPU"; }
  std::string target() const override { return "cpu"; }
  bool uses_host_memory() const override { return true; }
  std::shared_ptr<void> allocate(size_t bytes) override { return allocate_host(bytes); }
  std::shared_ptr<void> allocate_pinned(size_t bytes) override { return allocate_host(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<HostStream>(); }
  std::unique_ptr<Event> make_event() override { return std::make_unique<HostEvent>(); }
  bool accepts(const Op& /*op*/, size_t /*position*/, const View& view,
               bool /*constant*/) const override {
    return view.strides().has_value();
  }
  std::span<const std::unique_ptr<Tactic>> tactics() override { return tactics_; }

 private:
  std::vector<std::unique_ptr<Tactic>> tactics_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(const TacticOptions& /*options*/) {
  return std::make_shared<CpuBackend>();
}

}  // namespace burnish::cpu
