// A program that knows only TensorRT 8.6's calls and CUDA's runtime, in C++11.
#include <NvInfer.h>

#include "program_support.h"

using namespace nvinfer1;

static_assert(NV_TENSORRT_MAJOR == 8 && NV_TENSORRT_VERSION == 8601, "");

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

}  // namespace

int main() {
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
