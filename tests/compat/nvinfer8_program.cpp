// A program that knows only TensorRT 8.6's calls and CUDA's runtime, in C++11.
#include <NvInfer.h>

#include <cstring>

#include "program_support.h"

using namespace nvinfer1;

static_assert(NV_TENSORRT_MAJOR == 8 && NV_TENSORRT_VERSION == 8601, "");
static_assert(sizeof(Dims) == 9 * sizeof(int) && sizeof(PluginTensorDesc) == 12 * sizeof(int), "");

namespace {

IHostMemory* build(int32_t max_batch) {
  std::vector<float> kernel(12);
  for (size_t i = 0; i < kernel.size(); ++i)
    kernel[i] = static_cast<float>(i % 4 * 3 + i / 4) / 8 - 0.5F;
  IBuilder* builder = createInferBuilder(logger);
  IBuilderConfig* config = builder->createBuilderConfig();
  INetworkDefinition* network = builder->createNetworkV2(0);
  ITensor* x = network->addInput("x", DataType::kFLOAT, Dims3(4, 1, 1));
  ILayer* product = network->addFullyConnected(*x, 3, {DataType::kFLOAT, kernel.data(), 12},
                                               {DataType::kFLOAT, nullptr, 0});
  ITensor* y = network->addActivation(*product->getOutput(0), ActivationType::kRELU)->getOutput(0);
  y->setName("y");
  network->markOutput(*y);
  builder->setMaxBatchSize(max_batch);
  config->setMaxWorkspaceSize(1 << 20);
  ICudaEngine* engine = builder->buildEngineWithConfig(*network, *config);
  CHECK(engine);
  IHostMemory* plan = engine->serialize();
  network->destroy();
  engine->destroy();
  builder->destroy();
  config->destroy();
  return plan;
}

using Sizes = std::vector<int>;

// As programs of that time do.
Sizes sizes_of(const Dims& dims) {
  Sizes sizes(std::max(dims.nbDims, 0));
  std::memcpy(sizes.data(), dims.d, sizes.size() * sizeof(int));
  return sizes;
}

struct ShapeListener : IOutputAllocator {
  void* reallocateOutput(const char*, void*, uint64_t, uint64_t) noexcept override {
    return memory.data;
  }
  void notifyShape(const char*, const Dims& dims) noexcept override { told = sizes_of(dims); }

  DeviceBuffer memory{1024};
  Sizes told;
};

void check_sizes_of_32_bits() {
  IBuilder* builder = createInferBuilder(logger);
  INetworkDefinition* network = builder->createNetworkV2(1);
  Dims shape{4, {}};
  std::memcpy(shape.d, Sizes{-1, 2, 4, 6}.data(), 4 * sizeof(int));
  ITensor* x = network->addInput("x", DataType::kFLOAT, shape);
  IPoolingLayer* pool = network->addPoolingNd(*x, PoolingType::kMAX, DimsHW(2, 3));
  pool->setStride(DimsHW(2, 3));
  CHECK(sizes_of(pool->getWindowSizeNd()) == (Sizes{2, 3}) && pool->getStride().w() == 3);
  IShuffleLayer* flat = network->addShuffle(*pool->getOutput(0));
  flat->setReshapeDimensions({2, {0, 8}});
  CHECK(sizes_of(flat->getOutput(0)->getDimensions()) == (Sizes{-1, 8}));
  flat->getOutput(0)->setName("y");
  network->markOutput(*flat->getOutput(0));

  IOptimizationProfile* profile = builder->createOptimizationProfile();
  profile->setDimensions("x", OptProfileSelector::kMIN, Dims4(1, 2, 4, 6));
  profile->setDimensions("x", OptProfileSelector::kOPT, Dims4(2, 2, 4, 6));
  profile->setDimensions("x", OptProfileSelector::kMAX, Dims4(5, 2, 4, 6));
  CHECK(sizes_of(profile->getDimensions("x", OptProfileSelector::kOPT)) == (Sizes{2, 2, 4, 6}));
  IBuilderConfig* config = builder->createBuilderConfig();
  config->addOptimizationProfile(profile);
  ICudaEngine* engine = builder->buildEngineWithConfig(*network, *config);
  CHECK(engine && sizes_of(engine->getBindingDimensions(0)) == (Sizes{-1, 2, 4, 6}));
  CHECK(engine->getProfileDimensions(0, 0, OptProfileSelector::kMAX).d[0] == 5);

  IExecutionContext* context = engine->createExecutionContext();
  CHECK(context->setBindingDimensions(0, Dims4(3, 2, 4, 6)));
  CHECK(sizes_of(context->getBindingDimensions(1)) == (Sizes{3, 8}));
  CHECK(sizes_of(context->getStrides(0)) == (Sizes{48, 24, 6, 1}));
  ShapeListener listener;
  const DeviceBuffer input(3 * 48 * sizeof(float));
  CHECK(context->setTensorAddress("x", input.data) && context->setOutputAllocator("y", &listener));
  CHECK(context->enqueueV3(nullptr) && cudaDeviceSynchronize() == cudaSuccess);
  CHECK(listener.told == (Sizes{3, 8}));

  IShuffleLayer* vast =
      network->addShuffle(*network->addInput("z", DataType::kFLOAT, Dims2(1 << 16, 1 << 16)));
  vast->setReshapeDimensions({1, {-1}});
  CHECK(vast->getOutput(0)->getDimensions().nbDims == -1 && logger.said("32 bits"));
  context->destroy();
  engine->destroy();
  config->destroy();
  network->destroy();
  builder->destroy();
}

}  // namespace

int main() {
  check_sizes_of_32_bits();
  CHECK(getInferLibVersion() == 8601);
  IHostMemory* plan = build(5);
  IRuntime* runtime = createInferRuntime(logger);
  ICudaEngine* engine = runtime->deserializeCudaEngine(plan->data(), plan->size(), nullptr);
  plan->destroy();
  CHECK(engine && engine->hasImplicitBatchDimension() && engine->getMaxBatchSize() == 5);
  CHECK(engine->getNbBindings() == 2 && engine->getBindingIndex("y") == 1 &&
        engine->bindingIsInput(0));
  CHECK(engine->getBindingDimensions(1).nbDims == 3 && engine->getBindingDimensions(1).d[0] == 3);
  CHECK(engine->getBindingName(2) == nullptr && engine->getBindingIndex("z") == -1);

  IExecutionContext* context = engine->createExecutionContext();
  cudaStream_t stream = nullptr;
  cudaEvent_t consumed = nullptr;
  CHECK(cudaStreamCreate(&stream) == cudaSuccess && cudaEventCreate(&consumed) == cudaSuccess);
  const DeviceBuffer input(5 * 4 * sizeof(float));
  const DeviceBuffer output(5 * 3 * sizeof(float));
  void* bindings[] = {input.data, output.data};
  for (const int batch : {5, 1, 3}) {
    const std::vector<float> x = make_input(batch);
    cudaMemcpyAsync(input.data, x.data(), x.size() * sizeof(float), cudaMemcpyHostToDevice, stream);
    CHECK(context->enqueue(batch, bindings, stream, &consumed));
    CHECK(cudaEventSynchronize(consumed) == cudaSuccess &&
          cudaStreamSynchronize(stream) == cudaSuccess);
    CHECK(output.read<float>(batch * 3) == expected_y(x));
  }
  CHECK(!context->execute(6, bindings) && logger.said("from 1 to 5"));
  CHECK(!context->enqueueV2(bindings, stream, nullptr) && logger.said("implicit"));
  context->destroy();
  engine->destroy();
  runtime->destroy();
  std::puts("all checks hold");
}
