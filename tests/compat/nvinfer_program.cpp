// A program that knows only TensorRT 10's documented calls and CUDA's runtime, in C++14.
#include <NvInfer.h>
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "program_support.h"

using namespace nvinfer1;

static_assert(NV_TENSORRT_VERSION == NV_TENSORRT_VERSION_INT(10, 16, 0), "");
static_assert(EnumMax<DataType>() == 12 && EnumMax<ILogger::Severity>() == 5, "");

namespace {

struct Allocator : IOutputAllocator {
  void* reallocateOutputAsync(const char* /*name*/, void* /*current*/, uint64_t size,
                              uint64_t /*alignment*/, cudaStream_t /*stream*/) override {
    buffer = std::make_unique<DeviceBuffer>(size);
    return buffer->data;
  }
  void notifyShape(const char* /*name*/, const Dims& dims) noexcept override { shape = dims; }
  std::unique_ptr<DeviceBuffer> buffer;
  Dims shape{};
};

struct Calibrator : IInt8MinMaxCalibrator {
  int32_t getBatchSize() const noexcept override { return 1; }
  bool getBatch(void* bindings[], const char* names[], int32_t count) noexcept override {
    CHECK(count == 1 && std::strcmp(names[0], "x") == 0);
    std::vector<float> x = make_input(2);
    x[0] = batches == 0 ? 127.0F / 16 : 0;
    cudaMemcpy(buffer.data, x.data(), 32, cudaMemcpyHostToDevice);
    bindings[0] = buffer.data;
    return ++batches <= 2;
  }
  const void* readCalibrationCache(size_t& length) noexcept override {
    length = cache.size();
    return cache.empty() ? nullptr : cache.data();
  }
  void writeCalibrationCache(const void* data, size_t length) noexcept override {
    cache.assign(static_cast<const char*>(data), length);
  }
  DeviceBuffer buffer{32};
  int batches = 0;
  std::string cache;
};

std::unique_ptr<ICudaEngine> build(const char* path, Calibrator* calibrator) {
  const std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
  CHECK(!builder->buildSerializedNetwork(*network, *config) && logger.said("is empty"));
  CHECK(!parser->parse("GGUF....", 8) && parser->getNbErrors() == 1);
  CHECK(std::strstr(parser->getError(0)->desc(), "GGUF file"));
  CHECK(parser->parseFromFile(path, static_cast<int>(ILogger::Severity::kWARNING)));
  CHECK(network->getNbInputs() == 1 && network->getNbOutputs() == 2);
  const ITensor* input = network->getInput(0);
  CHECK(input->getType() == DataType::kFLOAT && input->getDimensions().d[0] == -1);

  for (const int least : {1, 16}) {
    IOptimizationProfile* profile = builder->createOptimizationProfile();
    profile->setDimensions(input->getName(), OptProfileSelector::kMIN, Dims2(least, 4));
    CHECK(config->addOptimizationProfile(profile) == -1);
    profile->setDimensions(input->getName(), OptProfileSelector::kOPT, Dims2(least * 2, 4));
    profile->setDimensions(input->getName(), OptProfileSelector::kMAX, Dims2(least * 4, 4));
    CHECK(config->addOptimizationProfile(profile) >= 0);
  }
  config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 1U << 20);
  if (builder->platformHasFastFp16()) config->setFlag(BuilderFlag::kFP16);
  config->setFlag(BuilderFlag::kINT8);
  CHECK(!builder->buildSerializedNetwork(*network, *config) && logger.said("has no scales"));
  if (calibrator == nullptr) config->clearFlag(BuilderFlag::kINT8);
  config->setInt8Calibrator(calibrator);
  const std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
  CHECK(plan);
  static_cast<IActivationLayer*>(network->getLayer(1))->setActivationType(ActivationType::kTANH);
  logger.error.clear();
  CHECK(!builder->buildSerializedNetwork(*network, *config) && logger.said("cannot be set"));

  const std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  CHECK(!runtime->deserializeCudaEngine("ftrt....", 8) && logger.said("TensorRT plan"));
  return std::unique_ptr<ICudaEngine>(runtime->deserializeCudaEngine(plan->data(), plan->size()));
}

void check_description(const ICudaEngine& engine) {
  CHECK(engine.getNbIOTensors() == 3 && engine.getNbOptimizationProfiles() == 2);
  CHECK(engine.getIOTensorName(2) == std::string("found") && !engine.getIOTensorName(3));
  CHECK(engine.getTensorIOMode("x") == TensorIOMode::kINPUT);
  CHECK(engine.getTensorIOMode("z") == TensorIOMode::kNONE);
  CHECK(engine.getTensorShape("z").nbDims == -1 && engine.getTensorShape("y").d[0] == -1);
  CHECK(engine.getTensorDataType("found") == DataType::kINT64);
  CHECK(engine.getProfileShape("x", 1, OptProfileSelector::kMAX).d[0] == 64);
}

void check_run(IExecutionContext& context, int rows, cudaStream_t stream) {
  const std::vector<float> x = make_input(rows);
  const std::vector<float> y = expected_y(x);
  const DeviceBuffer input(x.size() * 4);
  const DeviceBuffer output(y.size() * 4);
  Allocator allocator;
  CHECK(context.setInputShape("x", Dims2(rows, 4)) && context.allInputDimensionsSpecified());
  CHECK(context.getTensorShape("y").d[0] == rows && context.getTensorShape("found").d[1] == -1);
  CHECK(context.setInputTensorAddress("x", input.data) &&
        context.setTensorAddress("y", output.data));
  CHECK(context.setOutputAllocator("found", &allocator));
  cudaMemcpyAsync(input.data, x.data(), x.size() * 4, cudaMemcpyHostToDevice, stream);
  CHECK(context.enqueueV3(stream) && cudaStreamSynchronize(stream) == cudaSuccess);
  CHECK(output.read<float>(y.size()) == y);

  std::vector<int64_t> found;
  for (const bool is_row : {true, false}) {
    for (int i = 0; i < rows * 3; ++i) {
      if (y[i] != 0) found.push_back(is_row ? i / 3 : i % 3);
    }
  }
  CHECK(!found.empty() && allocator.shape.d[1] * 2 == static_cast<int64_t>(found.size()));
  CHECK(allocator.buffer->read<int64_t>(found.size()) == found);

  const DeviceBuffer indices(context.getMaxOutputSize("found"));
  void* bindings[] = {input.data, output.data, indices.data};
  CHECK(context.setOutputAllocator("found", nullptr) && context.executeV2(bindings));
  CHECK(indices.read<int64_t>(found.size()) == found);
  CHECK(context.getTensorShape("found").d[1] == allocator.shape.d[1]);
}

void check_calibration(const char* path) {
  Calibrator calibrator;
  CHECK(build(path, &calibrator) && calibrator.batches == 3);
  // The first batch's outlier makes the scale 1/16.
  CHECK(calibrator.cache.find("MinMaxCalibration\nx: 3d800000\n") != std::string::npos);
  const std::unique_ptr<ICudaEngine> engine = build(path, &calibrator);
  CHECK(engine && calibrator.batches == 3);

  const std::vector<float> x = make_input(2);
  const DeviceBuffer output(24);
  const DeviceBuffer indices(96);
  cudaMemcpy(calibrator.buffer.data, x.data(), 32, cudaMemcpyHostToDevice);
  void* bindings[] = {calibrator.buffer.data, output.data, indices.data};
  const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  CHECK(context->setInputShape("x", Dims2(2, 4)) && context->executeV2(bindings));
  const std::vector<float> got = output.read<float>(6);
  for (size_t i = 0; i < got.size(); ++i) CHECK(std::abs(got[i] - expected_y(x)[i]) < 0.05F);
}

// It holds its build at the first of the library's messages, until the other has got there too.
struct PatientLogger : ILogger {
  void log(Severity /*severity*/, const char* message) noexcept override {
    if (std::strstr(message, "the arena takes") == nullptr || arenas++ > 0) return;
    for (++*arrived; *arrived < 2;) std::this_thread::yield();
  }
  std::atomic<int>* arrived = nullptr;
  int arenas = 0;
};

void check_two_loggers(const char* path) {
  std::atomic<int> arrived{0};
  const auto build_with_own_logger = [&] {
    PatientLogger own;
    own.arrived = &arrived;
    const std::unique_ptr<IBuilder> builder(createInferBuilder(own));
    const std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
    const std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
    const std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, own));
    CHECK(parser->parseFromFile(path, 0));
    const std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
    CHECK(plan && own.arenas == 1);
  };
  std::thread other(build_with_own_logger);
  build_with_own_logger();
  other.join();
}

struct Recorder : IErrorRecorder {
  int32_t getNbErrors() const noexcept override { return static_cast<int32_t>(errors.size()); }
  ErrorCode getErrorCode(int32_t /*index*/) const noexcept override {
    return ErrorCode::kUNSPECIFIED_ERROR;
  }
  ErrorDesc getErrorDesc(int32_t index) const noexcept override { return errors[index].c_str(); }
  bool hasOverflowed() const noexcept override { return false; }
  void clear() noexcept override { errors.clear(); }
  bool reportError(ErrorCode /*code*/, ErrorDesc description) noexcept override {
    errors.emplace_back(description);
    return false;
  }
  RefCount incRefCount() noexcept override { return ++references; }
  RefCount decRefCount() noexcept override { return --references; }
  std::vector<std::string> errors;
  int references = 0;
};

struct Profiler : IProfiler {
  void reportLayerTime(const char* layer, float /*milliseconds*/) noexcept override {
    layers.emplace_back(layer);
  }
  std::vector<std::string> layers;
};

// Objects are freed in the order of their making, which TensorRT's users often do.
void check_services(const char* path) {
  Recorder recorder;
  IBuilder* builder = createInferBuilder(logger);
  builder->setErrorRecorder(&recorder);
  INetworkDefinition* network = builder->createNetworkV2(0);
  IBuilderConfig* config = builder->createBuilderConfig();
  nvonnxparser::IParser* parser = nvonnxparser::createParser(*network, logger);
  CHECK(parser->parseFromFile(path, 0));
  IOptimizationProfile* profile = builder->createOptimizationProfile();
  for (int selector = 0; selector < EnumMax<OptProfileSelector>(); ++selector)
    profile->setDimensions("x", static_cast<OptProfileSelector>(selector), Dims2(selector + 1, 4));
  config->addOptimizationProfile(profile);
  ITimingCache* cache = config->createTimingCache(nullptr, 0);
  const size_t empty = std::unique_ptr<IHostMemory>(cache->serialize())->size();
  CHECK(config->setTimingCache(*cache, false));
  ICudaEngine* engine = builder->buildEngineWithConfig(*network, *config);
  CHECK(engine && std::unique_ptr<IHostMemory>(cache->serialize())->size() > empty);
  CHECK(cache->queryKeys(nullptr, 0) == -1 && !engine->setWeightStreamingBudgetV2(1));
  CHECK(recorder.getNbErrors() == 2 && logger.said("weight streaming is not supported"));

  IExecutionContext* context = engine->createExecutionContext();
  IEngineInspector* inspector = engine->createEngineInspector();
  Profiler profiler;
  context->setProfiler(&profiler);
  check_run(*context, 3, nullptr);
  CHECK(static_cast<int32_t>(profiler.layers.size()) == 2 * engine->getNbLayers());
  CHECK(std::strstr(inspector->getLayerInformation(0, LayerInformationFormat::kONELINE),
                    profiler.layers[0].c_str()));
  CHECK(context->getTensorStrides("y").d[0] == 3);
  CHECK(context->updateDeviceMemorySizeForShapes() == engine->getDeviceMemorySize());
  getLogger()->log(ILogger::Severity::kERROR, "from a plugin");
  CHECK(logger.said("from a plugin"));

  delete builder;
  delete network;
  delete config;
  delete parser;
  delete cache;
  delete engine;
  delete context;
  delete inspector;
  CHECK(recorder.references == 0);
}

}  // namespace

int main(int argc, char** argv) {
  CHECK(argc == 2 && initLibNvInferPlugins(&logger, ""));
  const std::unique_ptr<ICudaEngine> engine = build(argv[1], nullptr);
  CHECK(engine);
  check_description(*engine);

  cudaStream_t stream = nullptr;
  CHECK(cudaStreamCreate(&stream) == cudaSuccess);
  const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  CHECK(!context->enqueueV3(stream) && logger.said("has no shape"));
  CHECK(context->setInputShape("x", Dims2(1, 4)));
  CHECK(!context->enqueueV3(stream) && logger.said("has no address"));
  check_run(*context, 3, stream);
  CHECK(!context->setInputShape("x", Dims2(20, 4)) && logger.said("outside"));
  CHECK(context->setOptimizationProfileAsync(1, stream) && !context->allInputDimensionsSpecified());
  check_run(*context, 20, stream);

  const std::unique_ptr<IExecutionContext> lean(
      engine->createExecutionContextWithoutDeviceMemory());
  const DeviceBuffer arena(engine->getDeviceMemorySize());
  lean->setDeviceMemory(arena.data);
  check_run(*lean, 4, nullptr);
  cudaStreamDestroy(stream);

  check_calibration(argv[1]);
  check_two_loggers(argv[1]);
  check_services(argv[1]);
  CHECK(std::min(engine->getNbIOTensors(), Dims::MAX_DIMS) == 3);
  std::puts("all checks hold");
}
