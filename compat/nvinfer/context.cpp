// Running an engine on the caller's pointers and stream.
#include <algorithm>
#include <numeric>
#include <utility>

#include "burnish/interop.h"
#include "engine.h"
#include "formats.h"
#include "tensor_bindings.h"

namespace burnish::compat {
namespace {

using Strategy = nv::ExecutionContextAllocationStrategy;

/// Null unless the caller has given an allocator that is to provide it.
std::shared_ptr<void> arena_from_allocator(const CudaEngine& owner, Strategy strategy) {
  constexpr uint64_t kAlignment = 256;
  nv::IGpuAllocator* const allocator = owner.allocator();
  const size_t bytes = owner.getDeviceMemorySize();
  if (allocator == nullptr || bytes == 0 || strategy == Strategy::kUSER_MANAGED) return nullptr;
  void* const memory = allocator->allocateAsync(bytes, kAlignment, 0, nullptr);
  if (memory == nullptr)
    throw Error("the GPU allocator gave no memory for a context, of " + std::to_string(bytes) +
                " bytes");
  return {memory, [allocator](void* held) { allocator->deallocateAsync(held, nullptr); }};
}

Context new_context(const Engine& engine, Strategy strategy, void* arena) {
  const bool lent =
      arena != nullptr || (strategy == Strategy::kUSER_MANAGED && engine.arena_bytes() > 0);
  Context context = lent ? engine.create_context_without_arena() : engine.create_context();
  if (arena != nullptr) context.set_arena(arena, engine.arena_bytes());
  context.set_interrupt_check(stop_if_wanted);
  return context;
}

class ExecutionContext : public Reporting<nv::IExecutionContext> {
  using enum nv::TensorIOMode;

 public:
  ExecutionContext(const CudaEngine& owner, Strategy strategy)
      : Reporting(owner.reporter()),
        owner_(owner),
        arena_(arena_from_allocator(owner, strategy)),
        tensors_(owner.engine(), new_context(owner.engine(), strategy, arena_.get())) {
    config_.setExecutionContextAllocationStrategy(strategy);
  }

  // Many programs free the engine first, so this must not use it.
  ~ExecutionContext() override { log_earlier_error(); }

  const nv::ICudaEngine& getEngine() const noexcept override { return owner_; }
  nv::IRuntimeConfig* getRuntimeConfig() const noexcept override { return &config_; }
  const char* getName() const noexcept override { return name_.c_str(); }
  void setName(const char* name) noexcept override {
    reporter().succeeds([&] { name_ = checked_name(name); });
  }

  int32_t getOptimizationProfile() const noexcept override { return tensors_.profile(); }
  bool setOptimizationProfileAsync(int32_t profile, cudaStream_t /*stream*/) noexcept override {
    return reporter().succeeds([&] {
      if (profile < 0 || profile >= owner_.getNbOptimizationProfiles())
        throw Error("the engine has no profile " + std::to_string(profile));
      tensors_.use_profile(profile);
    });
  }

  void setDeviceMemoryV2(void* memory, int64_t size) noexcept override {
    reporter().succeeds([&] { tensors_.context().set_arena(memory, std::max<int64_t>(size, 0)); });
  }

  bool setInputShape(const char* name, const nv::Dims& dims) noexcept override {
    return reporter().succeeds([&] {
      Dims shape = from_dims(dims);
      if (owner_.hasImplicitBatchDimension()) shape.insert(shape.begin(), 1);
      tensors_.set_shape(tensors_.find(name, kINPUT), shape);
    });
  }

  bool allInputDimensionsSpecified() const noexcept override {
    return owner_.hasImplicitBatchDimension() || tensors_.inputs_have_shapes();
  }
  bool allInputShapesSpecified() const noexcept override {
    return std::ranges::none_of(tensors_.inputs(), lacks_values);
  }

  int32_t inferShapes(int32_t most_names, const char** names) noexcept override {
    if (owner_.hasImplicitBatchDimension()) return 0;
    return reporter().attempt(-1, [&] {
      int32_t count = 0;
      for (const Binding& input : tensors_.inputs()) {
        if (input.shape && !lacks_values(input)) continue;
        if (count < most_names && names != nullptr) names[count] = input.info.name.c_str();
        ++count;
      }
      if (count == 0) tensors_.context().check_inputs();
      return count;
    });
  }

  nv::Dims tensorShape(const char* name) const noexcept override {
    return reporter().attempt(kInvalidDims,
                              [&] { return owner_.shown(tensors_.shape_of(tensors_.find(name))); });
  }

  nv::Dims tensorStrides(const char* name) const noexcept override {
    return reporter().attempt(kInvalidDims, [&] {
      const Binding& binding = tensors_.find(name);
      return owner_.shown(strides_in(binding.info.layout, tensors_.shape_of(binding)));
    });
  }

  int64_t getMaxOutputSize(const char* name) const noexcept override {
    return reporter().attempt<int64_t>(
        -1, [&] { return tensors_.most_bytes(tensors_.find(name, kOUTPUT)); });
  }

  bool setTensorAddress(const char* name, void* data) noexcept override {
    return set_address(name, kNONE, data);
  }
  bool setInputTensorAddress(const char* name, const void* data) noexcept override {
    return set_address(name, kINPUT, const_cast<void*>(data));
  }
  bool setOutputTensorAddress(const char* name, void* data) noexcept override {
    return set_address(name, kOUTPUT, data);
  }
  const void* getTensorAddress(const char* name) const noexcept override {
    return address_of(name, kNONE);
  }
  void* getOutputTensorAddress(const char* name) const noexcept override {
    return address_of(name, kOUTPUT);
  }

  bool setOutputAllocator(const char* name, nv::IOutputAllocator* allocator) noexcept override {
    return reporter().succeeds([&] { tensors_.find(name, kOUTPUT).allocator = allocator; });
  }
  nv::IOutputAllocator* getOutputAllocator(const char* name) const noexcept override {
    return reporter().attempt<nv::IOutputAllocator*>(nullptr,
                                                     [&] { return tensors_.find(name).allocator; });
  }

  bool enqueueV3(cudaStream_t stream) noexcept override {
    const auto work = [&] {
      set_batch(nullptr);
      run(stream, getInputConsumedEvent(), false);
    };
    return reporter().succeeds(work, nv::ErrorCode::kFAILED_EXECUTION);
  }

  bool reportToProfiler() const noexcept override {
    return reporter().succeeds([&] {
      if (getProfiler() == nullptr) throw Error("the context has no profiler", "give it one");
      report(tensors_.time_aside(last_stream_));
    });
  }

  bool setAllTensorsDebugState(bool on) noexcept override {
    return !on || reporter().refuse("debugging tensors", "most are fused away",
                                    "mark those that you need as outputs");
  }
  bool setCommunicator(void* /*communicator*/) noexcept override {
    return reporter().refuse("a communicator", "an engine runs on one GPU");
  }

 private:
  static bool lacks_values(const Binding& input) {
    return is_shape_tensor(input.info) && input.data == nullptr;
  }

  bool set_address(const char* name, nv::TensorIOMode mode, void* data) {
    return reporter().succeeds([&] { tensors_.set_address(tensors_.find(name, mode), data); });
  }

  void* address_of(const char* name, nv::TensorIOMode mode) const {
    return reporter().attempt<void*>(nullptr, [&] { return tensors_.find(name, mode).data; });
  }

  bool runBindings(const int32_t* batch, void* const* addresses, cudaStream_t stream,
                   cudaEvent_t* input_consumed, bool waits) noexcept override {
    const auto work = [&] {
      if (addresses == nullptr) throw Error("the bindings are null", "give one for each tensor");
      set_batch(batch);
      // In TensorRT 8, each profile has bindings of its own.
      size_t next = reporter().api8() ? tensors_.profile() * tensors_.all().size() : 0;
      for (Binding& binding : tensors_.all()) {
        void* const address = addresses[next++];
        tensors_.set_address(binding, binding.values.empty() ? address : binding.values.data());
      }
      run(stream, input_consumed != nullptr ? *input_consumed : getInputConsumedEvent(), waits);
    };
    return reporter().succeeds(work, nv::ErrorCode::kFAILED_EXECUTION);
  }

  void set_batch(const int32_t* batch) {
    if (!owner_.hasImplicitBatchDimension()) {
      if (batch != nullptr && *batch != 1 && !std::exchange(warned_of_batch_, true))
        reporter().say(Level::kWARNING,
                       "the engine's batch is explicit, so the batch size of this call is ignored");
      return;
    }
    if (batch == nullptr)
      throw Error("the engine's batch is implicit", "run it by a call that takes a batch size");
    if (*batch < 1 || *batch > owner_.getMaxBatchSize()) {
      throw Error("the batch size is " + std::to_string(*batch) +
                      ", but the engine takes from 1 to " +
                      std::to_string(owner_.getMaxBatchSize()),
                  "build it with a greater max batch size");
    }
    for (Binding& input : tensors_.inputs()) {
      Dims shape = input.info.shape;
      shape[0] = *batch;
      tensors_.set_shape(input, shape);
    }
  }

  bool setShapeValues(const char* name, const int32_t* values) noexcept override {
    return reporter().succeeds([&] {
      Binding& input = tensors_.find(name, kINPUT);
      if (input.info.type != DataType::i32 || !input.shape || values == nullptr)
        throw Error("input '" + input.info.name +
                    "' is not a shape tensor, or its values are null");
      input.values.assign(values, values + std::reduce(input.shape->begin(), input.shape->end(),
                                                       int64_t{1}, std::multiplies()));
      tensors_.set_address(input, input.values.data());
    });
  }

  bool getShapeValues(const char* name, int32_t* values) const noexcept override {
    return reporter().succeeds([&] {
      const Binding& binding = tensors_.find(name);
      if (binding.values.empty() || values == nullptr)
        throw Error("tensor '" + binding.info.name + "' has been given no values",
                    "read an output from its address, after a run");
      std::ranges::copy(binding.values, values);
    });
  }

  void run(cudaStream_t stream, cudaEvent_t input_consumed, bool waits) {
    log_earlier_error();
    last_stream_ = stream;
    const bool timed = getProfiler() != nullptr && (waits || getEnqueueEmitsProfile());
    const RunMode mode = timed                     ? RunMode::timed
                         : waits || getDebugSync() ? RunMode::awaited
                                                   : RunMode::queued;
    const std::vector<double> milliseconds = tensors_.run(stream, mode);
    if (input_consumed != nullptr)
      record_in_current_context(tensors_.context(), input_consumed, stream);
    log_earlier_error();
    if (timed) report(milliseconds);
  }

  void report(const std::vector<double>& milliseconds) const {
    const std::vector<LayerInfo> layers = owner_.engine().layers();
    for (size_t i = 0; i < std::min(layers.size(), milliseconds.size()); ++i)
      getProfiler()->reportLayerTime(layers[i].name.c_str(), static_cast<float>(milliseconds[i]));
  }

  // The caller waits on the stream without us, so this is the only way that it can learn of it.
  void log_earlier_error() {
    if (const std::optional<Error> error = tensors_.context().take_error())
      reporter().fail(*error, nv::ErrorCode::kFAILED_COMPUTATION);
  }

  const CudaEngine& owner_;
  std::shared_ptr<void> arena_;
  mutable TensorBindings tensors_;
  mutable nv::IRuntimeConfig config_;
  std::string name_ = "burnish context";
  cudaStream_t last_stream_ = nullptr;
  bool warned_of_batch_ = false;
};

}  // namespace

nv::IExecutionContext* make_context(const CudaEngine& owner, Strategy strategy) {
  return new ExecutionContext(owner, strategy);
}

}  // namespace burnish::compat
