// One plugin for each of TensorRT's interfaces. They do their arithmetic on the host, between
// copies, so they run on a GPU and on the host stand-in for CUDA's runtime alike. Compiled for
// TensorRT 8, the V2 plugins have the version "8", so that one process can hold both.
#include <NvInfer.h>
#include <NvInferPlugin.h>

#include <cstring>
#include <string>
#include <vector>

using namespace nvinfer1;

namespace {

#if NV_TENSORRT_MAJOR == 8
const char* const kVersion = "8";
using Size = int32_t;
#else
const char* const kVersion = "1";
using Size = int64_t;
#endif

int64_t volume(const Dims& dims) {
  int64_t count = 1;
  for (const Size* size = dims.d; size != dims.d + dims.nbDims; ++size) count *= *size;
  return count;
}

template <class T>
std::vector<T> fetch(const void* data, int64_t count, cudaStream_t stream) {
  std::vector<T> all(count);
  cudaMemcpyAsync(all.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  return all;
}

template <class T>
int32_t store(void* data, const std::vector<T>& all, cudaStream_t stream) {
  cudaMemcpyAsync(data, all.data(), all.size() * sizeof(T), cudaMemcpyHostToDevice, stream);
  return cudaStreamSynchronize(stream);
}

struct Settings {
  float factor = 1;
  /// Of the first input's sample, from the plugin's configuration.
  int64_t elements = 0;
};

int live_plugins = 0;
int initialized_plugins = 0;

template <class Self, class Interface>
class V2 : public Interface {
 public:
  V2() { ++live_plugins; }
  V2(const V2& other) : Interface(other), settings(other.settings), repeats(other.repeats) {
    ++live_plugins;
  }
  ~V2() override { --live_plugins; }

  const char* getPluginType() const noexcept override { return Self::name(); }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(const char*) noexcept override {}
  int32_t getNbOutputs() const noexcept override { return 1; }
  int32_t initialize() noexcept override { return ++initialized_plugins, 0; }
  void terminate() noexcept override { --initialized_plugins; }
  size_t getSerializationSize() const noexcept override { return sizeof settings; }
  void serialize(void* to) const noexcept override { std::memcpy(to, &settings, sizeof settings); }
  Interface* clone() const noexcept override { return new Self(static_cast<const Self&>(*this)); }
  void destroy() noexcept override { delete this; }

  Settings settings;
  /// It is not serialized, since only the build needs it.
  int32_t repeats = 1;
};

/// factor * (a + b), for each sample.
template <class Self, class Interface>
class Sum : public V2<Self, Interface> {
 public:
  Dims getOutputDimensions(int32_t, const Dims* inputs, int32_t) noexcept override {
    return inputs[0];
  }
  size_t getWorkspaceSize(int32_t) const noexcept override { return 0; }
  int32_t enqueue(int32_t batch, const void* const* inputs, void* const* outputs, void*,
                  cudaStream_t stream) noexcept override {
    auto a = fetch<float>(inputs[0], batch * this->settings.elements, stream);
    const auto b = fetch<float>(inputs[1], a.size(), stream);
    for (size_t i = 0; i < a.size(); ++i) a[i] = this->settings.factor * (a[i] + b[i]);
    return store(outputs[0], a, stream);
  }
};

struct OldestSum : Sum<OldestSum, IPluginV2> {
  static const char* name() { return "OldestSum"; }
  bool supportsFormat(DataType type, PluginFormat format) const noexcept override {
    return type == DataType::kFLOAT && format == PluginFormat::kLINEAR;
  }
  void configureWithFormat(const Dims* inputs, int32_t, const Dims*, int32_t, DataType,
                           PluginFormat, int32_t) noexcept override {
    settings.elements = volume(inputs[0]);
  }
};

template <class Self, class Interface>
struct TypedSum : Sum<Self, Interface> {
  DataType getOutputDataType(int32_t, const DataType* inputs, int32_t) const noexcept override {
    return inputs[0];
  }
  bool isOutputBroadcastAcrossBatch(int32_t, const bool*, int32_t) const noexcept override {
    return false;
  }
  bool canBroadcastInputAcrossBatch(int32_t) const noexcept override { return false; }
};

struct ExtSum : TypedSum<ExtSum, IPluginV2Ext> {
  static const char* name() { return "ExtSum"; }
  bool supportsFormat(DataType type, PluginFormat format) const noexcept override {
    return type == DataType::kFLOAT && format == PluginFormat::kLINEAR;
  }
  void configurePlugin(const Dims* inputs, int32_t, const Dims*, int32_t, const DataType*,
                       const DataType*, const bool*, const bool*, PluginFormat,
                       int32_t) noexcept override {
    settings.elements = volume(inputs[0]);
  }
};

struct IoSum : TypedSum<IoSum, IPluginV2IOExt> {
  static const char* name() { return "IoSum"; }
  bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors, int32_t,
                                 int32_t) const noexcept override {
    return tensors[position].type == DataType::kFLOAT &&
           tensors[position].format == TensorFormat::kLINEAR;
  }
  void configurePlugin(const PluginTensorDesc* inputs, int32_t, const PluginTensorDesc*,
                       int32_t) noexcept override {
    settings.elements = volume(inputs[0].dims);
  }
};

/// Repeats each element along the last axis, times the factor, by way of its workspace.
struct Stretch : V2<Stretch, IPluginV2DynamicExt> {
  static const char* name() { return "Stretch"; }
  DimsExprs getOutputDimensions(int32_t, const DimsExprs* inputs, int32_t,
                                IExprBuilder& builder) noexcept override {
    DimsExprs shape = inputs[0];
    const IDimensionExpr*& last = shape.d[shape.nbDims - 1];
    last = builder.operation(DimensionOperation::kPROD, *last, *builder.constant(repeats));
    return shape;
  }
  DataType getOutputDataType(int32_t, const DataType* inputs, int32_t) const noexcept override {
    return inputs[0];
  }
  bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors, int32_t,
                                 int32_t) noexcept override {
    return tensors[position].type == DataType::kFLOAT &&
           tensors[position].format == TensorFormat::kLINEAR;
  }
  void configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t,
                       const DynamicPluginTensorDesc* outputs, int32_t) noexcept override {
    const bool fits = volume(inputs[0].max) <= volume(outputs[0].max);
    settings.elements = fits ? volume(inputs[0].desc.dims) : 0;
  }
  size_t getWorkspaceSize(const PluginTensorDesc*, int32_t, const PluginTensorDesc* outputs,
                          int32_t) const noexcept override {
    return volume(outputs[0].dims) * sizeof(float);
  }
  void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator* allocator) noexcept override {
    void* memory = allocator->allocate(64, 64, 0);
    is_attached = memory != nullptr && allocator->deallocate(memory);
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc* shapes,
                  const void* const* inputs, void* const* outputs, void* workspace,
                  cudaStream_t stream) noexcept override {
    if (!is_attached || settings.factor < 0) return 7;
    const auto x = fetch<float>(inputs[0], settings.elements, stream);
    std::vector<float> y(volume(shapes[0].dims));
    for (size_t i = 0; i < y.size(); ++i) y[i] = settings.factor * x[i / (y.size() / x.size())];
    store(workspace, y, stream);
    return cudaMemcpyAsync(outputs[0], workspace, y.size() * sizeof(float),
                           cudaMemcpyDeviceToDevice, stream);
  }

  bool is_attached = false;
};

/// Copies elements that it takes to have the size of a Size, and never asks their type.
struct Trusting : Stretch {
  static const char* name() { return "Trusting"; }
  const char* getPluginType() const noexcept override { return name(); }
  IPluginV2DynamicExt* clone() const noexcept override { return new Trusting(*this); }
  bool supportsFormatCombination(int32_t, const PluginTensorDesc*, int32_t,
                                 int32_t) noexcept override {
    return true;
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* inputs,
                  void* const* outputs, void*, cudaStream_t stream) noexcept override {
    return store(outputs[0], fetch<Size>(inputs[0], settings.elements, stream), stream);
  }
};

template <class Plugin>
class V2Creator : public IPluginCreator {
 public:
  const char* getPluginName() const noexcept override { return Plugin::name(); }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  void setPluginNamespace(const char*) noexcept override {}
  const PluginFieldCollection* getFieldNames() noexcept override { return &declared_; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection* given) noexcept override {
    auto* plugin = new Plugin;
    for (const PluginField* field = given->fields; field != given->fields + given->nbFields;
         ++field) {
      if (field->type == PluginFieldType::kDIMS) {
        plugin->repeats = static_cast<int32_t>(volume(*static_cast<const Dims*>(field->data)));
        continue;
      }
      const bool is_factor = std::string(field->name) == "factor";
      std::memcpy(is_factor ? static_cast<void*>(&plugin->settings.factor) : &plugin->repeats,
                  field->data, 4);
    }
    return plugin;
  }
  IPluginV2* deserializePlugin(const char*, const void* data, size_t bytes) noexcept override {
    auto* plugin = new Plugin;
    std::memcpy(&plugin->settings, data, bytes);
    return plugin;
  }

 private:
  PluginField fields_[3]{{"factor", nullptr, PluginFieldType::kFLOAT32, 1},
                         {"repeats"},
                         {"tile", nullptr, PluginFieldType::kDIMS, 1}};
  PluginFieldCollection declared_{3, fields_};
};

using OldestSumCreator = V2Creator<OldestSum>;
using ExtSumCreator = V2Creator<ExtSum>;
using IoSumCreator = V2Creator<IoSum>;
using StretchCreator = V2Creator<Stretch>;
using TrustingCreator = V2Creator<Trusting>;

/// The elements that are above a threshold, and their count.
struct Above : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime {
  Above(float above, TensorRTPhase when) : threshold(above), phase(when) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kCORE) return static_cast<IPluginV3OneCore*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return phase == TensorRTPhase::kBUILD ? static_cast<IPluginV3OneBuild*>(this) : nullptr;
  }
  IPluginV3* clone() noexcept override { return new Above(threshold, phase); }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const char* getPluginName() const noexcept override { return "Above"; }
  const char* getPluginVersion() const noexcept override { return "2"; }
  const char* getPluginNamespace() const noexcept override { return "tests"; }

  int32_t getNbOutputs() const noexcept override { return 2; }
  int32_t getOutputDataTypes(DataType* outputs, int32_t, const DataType*,
                             int32_t) const noexcept override {
    outputs[0] = DataType::kFLOAT;
    outputs[1] = DataType::kINT32;
    return 0;
  }
  int32_t getOutputShapes(const DimsExprs* inputs, int32_t, const DimsExprs*, int32_t,
                          DimsExprs* outputs, int32_t, IExprBuilder& builder) noexcept override {
    if (inputs[0].nbDims != 1) return 3;
    outputs[0] = {1, {builder.declareSizeTensor(1, *builder.constant(1), *inputs[0].d[0])}};
    outputs[1].nbDims = 0;
    return 0;
  }
  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors, int32_t,
                                 int32_t) noexcept override {
    return tensors[position].desc.type == (position < 2 ? DataType::kFLOAT : DataType::kINT32);
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                          int32_t) noexcept override {
    return 0;
  }

  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &saved; }
  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t, const PluginTensorDesc*,
                        int32_t) noexcept override {
    length = inputs[0].dims.d[0];
    return 0;
  }
  int32_t enqueue(const PluginTensorDesc*, const PluginTensorDesc*, const void* const* inputs,
                  void* const* outputs, void*, cudaStream_t stream) noexcept override {
    std::vector<float> kept;
    for (const float x : fetch<float>(inputs[0], length, stream)) {
      if (x > threshold) kept.push_back(x);
    }
    store(outputs[0], kept, stream);
    return store(outputs[1], std::vector<int32_t>{static_cast<int32_t>(kept.size())}, stream);
  }

  float threshold;
  TensorRTPhase phase;
  int64_t length = 0;
  PluginField field{"threshold", &threshold, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection saved{1, &field};
};

struct AboveCreator : IPluginCreatorV3One {
  const char* getPluginName() const noexcept override { return sample.getPluginName(); }
  const char* getPluginVersion() const noexcept override { return sample.getPluginVersion(); }
  const char* getPluginNamespace() const noexcept override { return sample.getPluginNamespace(); }
  const PluginFieldCollection* getFieldNames() noexcept override { return &sample.saved; }
  IPluginV3* createPlugin(const char*, const PluginFieldCollection* given,
                          TensorRTPhase phase) noexcept override {
    if (given->nbFields != 1) return nullptr;
    return new Above(*static_cast<const float*>(given->fields[0].data), phase);
  }

  Above sample{0, TensorRTPhase::kBUILD};
};

ILoggerFinder* logger_finder = nullptr;

}  // namespace

REGISTER_TENSORRT_PLUGIN(OldestSumCreator);
REGISTER_TENSORRT_PLUGIN(ExtSumCreator);
REGISTER_TENSORRT_PLUGIN(IoSumCreator);
REGISTER_TENSORRT_PLUGIN(StretchCreator);
REGISTER_TENSORRT_PLUGIN(TrustingCreator);

extern "C" {

void setLoggerFinder(ILoggerFinder* finder) { logger_finder = finder; }

IPluginCreatorInterface* const* getCreators(int32_t& count) {
  static AboveCreator creator;
  static IPluginCreatorInterface* const list[] = {&creator};
  const bool has_logger = logger_finder != nullptr && logger_finder->findLogger() != nullptr;
  count = has_logger && NV_TENSORRT_MAJOR > 8 ? 1 : 0;
  return list;
}

bool register_above() {
  static AboveCreator creator;
  return getPluginRegistry()->registerCreator(creator, "again");
}

int count_live_plugins() { return live_plugins; }
int count_initialized_plugins() { return initialized_plugins; }
}
