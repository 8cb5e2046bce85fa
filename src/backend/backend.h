// What a back end offers: memory, a stream, and tactics that turn regions into kernels.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/capabilities.h"
#include "backend/config.h"
#include "backend/regions.h"
#include "burnish/options.h"

namespace burnish {

class ChainTactic;
class OpRunner;
class Stream;

/// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record(Stream& stream) = 0;
  /// Makes later work of `stream` wait for this point.
  virtual void block(Stream& stream) = 0;
  virtual void synchronize() = 0;
  /// Both must have been reached.
  virtual double milliseconds_since(const Event& earlier) const = 0;
};

/// An ordered queue of work, for one thread at a time. On the CPU, work is done at once.
class Stream {
 public:
  virtual ~Stream() = default;
  /// Either side may be host or device memory. Host memory from `allocate_pinned` must stay as it
  /// is until the stream gets there; any other has been read or written when this returns.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void fill(void* to, uint8_t byte, size_t bytes) = 0;
  virtual void synchronize() = 0;

  /// The cudaStream_t that work goes to, or null on the CPU.
  virtual void* handle() const { return nullptr; }
  /// Sends later work to a caller's stream, or to the stream's own if `handle` is null.
  virtual void redirect(void* /*handle*/) {}
  /// Whether a caller is capturing the stream that work goes to.
  virtual bool is_captured() const { return false; }

  /// Has other code, such as a library or a plugin, queue work on the handle that `work` is given.
  /// `replay` keeps `work` and calls it each time, so it must own its arguments.
  virtual void hand_over(std::function<void(void* handle)> work) { work(handle()); }

  /// Calls `launches`, or replays what it did when it was last called with the same key.
  virtual void replay(std::span<const int64_t> /*key*/, const std::function<void()>& launches) {
    launches();
  }
  /// The milliseconds that `launches` takes once warm.
  virtual double measure(const std::function<void()>& launches) = 0;
};

/// How a launch overlaps its neighbours.
struct Overlap {
  /// Whether it runs beside the launches before it, back to the last one that did not.
  bool side_by_side = false;
  /// Whether the next launch runs beside it, and relies on its wait for the previous one.
  bool leads_wave = false;
  /// Whether the next launch may start even before this one's inputs are there.
  bool yields_early = false;

  bool operator==(const Overlap&) const = default;
};

class Waves {
 public:
  virtual ~Waves() = default;
  /// Called for each launch, in order. A small one leaves the device as good as empty.
  virtual Overlap place(bool is_small, bool is_memory_bound) = 0;
};

/// The arguments of one run of a kernel.
struct Launch {
  Stream& stream;
  /// One for each operand of the region. Device memory is aligned to 16 bytes or more.
  std::span<void* const> operands;
  std::span<const int64_t> symbols;
  void* scratch = nullptr;
  /// Where a kernel that meets an index out of range writes `fault_base` + the id of the node.
  /// An overflow goes in the word after that, as `fault_base` + the operand that it was storing.
  int64_t* fault = nullptr;
  int64_t fault_base = 0;
  /// A kernel that is made of others passes this on. If it is null, the launch waits its turn.
  Waves* waves = nullptr;
  /// For a plugin's step: the context's own instance of it.
  OpRunner* runner = nullptr;

  Overlap place(bool is_small = false, bool is_memory_bound = false) const {
    return waves != nullptr ? waves->place(is_small, is_memory_bound) : Overlap{};
  }
};

/// One way to compute one region. Once loaded and packed it is shared between threads.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Called once, after Backend::compile or during `compile_ahead`. Throws an Error if the kernel
  /// cannot be had.
  virtual void load() {}
  virtual Size scratch_bytes() const { return 0; }

  /// Whether it keeps its own copy of this constant operand, which `launch` is then not given.
  virtual bool packs(int /*operand*/) const { return false; }
  /// Makes those copies. Only constant operands are set, and only for the length of the call. On a
  /// GPU, a second call writes over the copies that the first made.
  virtual void pack(std::span<void* const> /*operands*/, Stream& /*stream*/) {}

  /// Whether it can be among launches that run side by side.
  virtual bool can_overlap() const { return false; }

  /// An operand whose memory may also be given as that of the one operand that it writes, which
  /// then saves work. Both are of one size.
  virtual std::optional<int> overwritable_operand() const { return std::nullopt; }

  /// Not called when the region's outer loops are empty.
  virtual void launch(const Launch& launch) const = 0;
};

/// For a region anchored by a PluginCall. It calls the CUDA function if `on_gpu`.
std::unique_ptr<Kernel> make_plugin_kernel(const Region& region, bool on_gpu);

/// One way to compute regions, or chains, of some kind.
template <class Subject>
class TacticFor {
 public:
  using Work = Subject;

  virtual ~TacticFor() = default;
  virtual std::string_view name() const = 0;
  virtual Offer offer(const Work& work) = 0;
  /// `config` was offered for equal work, perhaps in another process. If it is damaged, this throws
  /// an Error.
  virtual std::unique_ptr<Kernel> make(const Work& work, const Config& config) = 0;
};

using Tactic = TacticFor<Region>;

/// A tactic that keeps no state is two functions, which take `Context` before their own arguments.
template <class Context, auto kOffer, auto kMake, class Base = Tactic>
class PlainTactic : public Base {
 public:
  using Work = typename Base::Work;

  PlainTactic(std::string_view name, Context context) : name_(name), context_(context) {}
  std::string_view name() const override { return name_; }
  Offer offer(const Work& work) override { return kOffer(context_, work); }
  std::unique_ptr<Kernel> make(const Work& work, const Config& config) override {
    return kMake(context_, work, config);
  }

 protected:
  const Context& context() const { return context_; }

 private:
  std::string_view name_;
  Context context_;
};

/// The build options that tactics obey.
struct TacticOptions {
  bool tf32 = true;
  size_t workspace = SIZE_MAX;
  int optimization_level = 3;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// For people: "NVIDIA H100 80GB HBM3 (sm_90)".
  virtual std::string description() const = 0;
  /// Choices and binaries carry over between back ends with the same target.
  virtual std::string target() const = 0;
  /// For people: the versions of the CUDA libraries that it uses, if any.
  virtual std::string toolchain() const { return {}; }
  virtual const Capabilities& capabilities() const = 0;
  bool uses_host_memory() const { return !capabilities().device_memory; }

  /// Uninitialised, and aligned to 64 bytes or more. Throws an Error when memory runs out.
  virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
  /// Host memory that kernels can also address.
  virtual std::shared_ptr<void> allocate_pinned(size_t bytes) = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;

  /// See ViewFilter.
  virtual bool accepts(const Op& op, size_t position, const View& view, bool constant) const = 0;
  /// Most promising first. The last is the generic tactic: its first config suits any region.
  virtual std::span<const std::unique_ptr<Tactic>> tactics() = 0;
  /// See backend/chain_tactic.h.
  virtual std::span<const std::unique_ptr<ChainTactic>> chain_tactics() { return {}; }
  /// How many multiplications the generic tactic may spend on checking one region's candidates.
  virtual int64_t checking_budget() const { return kUnbounded; }
  /// How much data it takes to push weights out of the device's cache; 0 if timing need not.
  virtual size_t cache_bytes() const { return 0; }

  /// Compiles, side by side, the code of all kernels made since the last call.
  virtual void compile(const Progress& /*progress*/) {}
  /// Until the result is dropped, other threads compile the code of each kernel as soon as it is
  /// made, and its `load` waits for that.
  virtual std::shared_ptr<void> compile_ahead() { return nullptr; }
  /// Whether `compile` has work to do.
  virtual bool needs_compiling() const { return false; }
  /// The machine code of the kernels that are alive, for `restore_binaries` in another process.
  virtual std::string save_binaries() const { return {}; }
  virtual void restore_binaries(std::string_view /*saved*/) {}
};

}  // namespace burnish
