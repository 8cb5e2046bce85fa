// The part of onnxruntime's C interface that a provider needs, as of version 1.23.
//
// Its wheels have no headers. Its interface only ever grows, so a function is known by its place in
// a table, and a struct that we fill in states the version that it follows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "burnish/error.h"

namespace burnish::ort {

constexpr uint32_t kVersion = 23;
constexpr uint32_t kNvidia = 0x10DE;

struct Attribute;
struct EpDevice;
struct FusionInfo;
struct Graph;
struct Hardware;
struct KernelContext;
struct Logger;
struct MemoryDevice;
struct MemoryInfo;
struct Node;
struct Pairs;
struct SessionOptions;
struct Status;
struct TensorType;
struct TypeInfo;
struct Value;
struct ValueInfo;

enum class AttributeKind : int {
  other,
  integer,
  integers,
  real,
  reals,
  text,
  texts,
  graph,
  tensor
};
enum class DeviceKind : int { cpu, gpu };
enum class Level : int { verbose, info, warning, error };

struct ApiBase {
  const void* (*table_for)(uint32_t version);
  const char* (*release)();
};

struct FusionOptions {
  uint32_t version = kVersion;
  bool drop_constants = true;
};

// What a provider fills in. A function that we leave out is a null `void*`.

struct Allocator {
  uint32_t version = kVersion;
  void* (*allocate)(Allocator*, size_t) = nullptr;
  void (*free)(Allocator*, void*) = nullptr;
  const MemoryInfo* (*info)(const Allocator*) = nullptr;
  void* (*reserve)(Allocator*, size_t) = nullptr;
  void* statistics = nullptr;
  void* allocate_on_stream = nullptr;
};

struct Transfer {
  uint32_t version = kVersion;
  void (*release)(Transfer*) = nullptr;
  bool (*can_copy)(const Transfer*, const MemoryDevice* from, const MemoryDevice* to) = nullptr;
  Status* (*copy)(Transfer*, const Value** from, Value** to, void** streams, size_t) = nullptr;
};

struct Kernel {
  uint32_t version = kVersion;
  Status* (*create_state)(Kernel*, void* context, void** state) = nullptr;
  Status* (*compute)(Kernel*, void* state, KernelContext*) = nullptr;
  void (*release_state)(Kernel*, void* state) = nullptr;
};

struct Provider {
  uint32_t version = kVersion;
  const char* (*name)(const Provider*) = nullptr;
  Status* (*claim)(Provider*, const Graph*, FusionInfo*) = nullptr;
  Status* (*compile)(Provider*, const Graph**, const Node** fused, size_t, Kernel**,
                     Node** context_nodes) = nullptr;
  void (*release_kernels)(Provider*, Kernel**, size_t) = nullptr;
  void* preferred_layout = nullptr;
  void* converts_layout = nullptr;
  void* set_dynamic_options = nullptr;
  Status* (*start_run)(Provider*, const void* run_options) = nullptr;
  void* end_run = nullptr;
  void* create_allocator = nullptr;
  void* create_stream = nullptr;
  void* compatibility = nullptr;
};

struct Factory {
  uint32_t version = kVersion;
  const char* (*name)(const Factory*) = nullptr;
  const char* (*vendor)(const Factory*) = nullptr;
  Status* (*list_devices)(Factory*, const Hardware* const*, size_t, EpDevice**, size_t room,
                          size_t* count) = nullptr;
  Status* (*create)(Factory*, const Hardware* const*, const Pairs* const* metadata, size_t,
                    const SessionOptions*, const Logger*, Provider**) = nullptr;
  void (*release)(Factory*, Provider*) = nullptr;
  uint32_t (*vendor_id)(const Factory*) = nullptr;
  const char* (*own_version)(const Factory*) = nullptr;
  void* check_compatibility = nullptr;
  Status* (*create_allocator)(Factory*, const MemoryInfo*, const Pairs*, Allocator**) = nullptr;
  void (*release_allocator)(Factory*, Allocator*) = nullptr;
  Status* (*create_transfer)(Factory*, Transfer**) = nullptr;
  bool (*uses_streams)(const Factory*) = nullptr;
  Status* (*create_stream)(Factory*, const MemoryDevice*, const Pairs*, void**) = nullptr;
};

/// `connect` sets these. The second is for providers only.
struct Tables {
  using Entry = void (*)();
  const Entry* main = nullptr;
  const Entry* providers = nullptr;
  /// 24 for onnxruntime 1.24.
  int release = 0;
};
inline Tables tables;

/// Throws an Error with its message, and releases it, unless it is null.
void raise(Status* status);

template <size_t kPlace, class Signature, const Tables::Entry* Tables::* kTable = &Tables::main>
struct Function;

template <size_t kPlace, class Result, class... Arguments, const Tables::Entry* Tables::* kTable>
struct Function<kPlace, Result(Arguments...), kTable> {
  Result operator()(Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>((tables.*kTable)[kPlace])(arguments...);
  }
};

/// One that returns a status, which is raised.
template <size_t kPlace, const Tables::Entry* Tables::* kTable, class... Arguments>
struct CheckedIn {
  void operator()(Arguments... arguments) const {
    raise(Function<kPlace, Status*(Arguments...), kTable>()(arguments...));
  }
};
template <size_t kPlace, class... Arguments>
using Checked = CheckedIn<kPlace, &Tables::main, Arguments...>;

/// One whose last argument is its result.
template <size_t kPlace, class Result, class... Arguments>
struct Getter {
  Result operator()(Arguments... arguments) const {
    Result result{};
    Checked<kPlace, Arguments..., Result*>()(arguments..., &result);
    return result;
  }
};

// They have onnxruntime's names, so that its documentation can be searched for them.
constexpr Function<0, Status*(int code, const char*)> CreateStatus;
constexpr Function<2, const char*(const Status*)> GetErrorMessage;
constexpr Getter<51, void*, Value*> GetTensorMutableData;
constexpr Getter<55, const TensorType*, const TypeInfo*> CastTypeInfoToTensorInfo;
constexpr Getter<56, int, const TypeInfo*> GetOnnxTypeFromTypeInfo;
constexpr Getter<60, int, const TensorType*> GetTensorElementType;
constexpr Getter<61, size_t, const TensorType*> GetDimensionsCount;
constexpr Checked<62, const TensorType*, int64_t*, size_t> GetDimensions;
constexpr Checked<63, const TensorType*, const char**, size_t> GetSymbolicDimensions;
constexpr Getter<65, TensorType*, const Value*> GetTensorTypeAndShape;
constexpr Getter<72, int, const MemoryInfo*> MemoryInfoGetId;
constexpr Getter<90, const Value*, const KernelContext*, size_t> KernelContext_GetInput;
constexpr Getter<91, Value*, KernelContext*, size_t, const int64_t*, size_t>
    KernelContext_GetOutput;
constexpr Function<93, void(Status*)> ReleaseStatus;
constexpr Function<94, void(MemoryInfo*)> ReleaseMemoryInfo;
constexpr Function<96, void(Value*)> ReleaseValue;
constexpr Function<99, void(TensorType*)> ReleaseTensorTypeAndShapeInfo;
constexpr Getter<193, void*, const KernelContext*> KernelContext_GetGPUComputeStream;
constexpr Checked<247, const Logger*, Level, const char*, const char*, int, const char*>
    Logger_LogMessage;
constexpr Getter<248, Level, const Logger*> Logger_GetLoggingSeverityLevel;
constexpr Function<272, Status*(const Attribute*, AttributeKind, void*, size_t, size_t*)>
    ReadOpAttr;
constexpr Getter<289, const char*, const ValueInfo*> GetValueInfoName;
constexpr Function<290, Status*(const ValueInfo*, const TypeInfo**)> GetValueInfoTypeInfo;
constexpr Function<295, void(Pairs**)> CreateKeyValuePairs;
constexpr Function<296, void(Pairs*, const char*, const char*)> AddKeyValuePair;
constexpr Function<297, const char*(const Pairs*, const char*)> GetKeyValue;
constexpr Function<298, void(const Pairs*, const char* const**, const char* const**, size_t*)>
    GetKeyValuePairs;
constexpr Function<300, void(Pairs*)> ReleaseKeyValuePairs;
constexpr Function<307, DeviceKind(const Hardware*)> HardwareDevice_Type;
constexpr Function<308, uint32_t(const Hardware*)> HardwareDevice_VendorId;
constexpr Function<317, const Tables::Entry*()> GetEpApi;
constexpr Getter<318, size_t, const Value*> GetTensorSizeInBytes;
constexpr Getter<320, MemoryInfo*, const char*, DeviceKind, uint32_t, int32_t, int, size_t, int>
    CreateMemoryInfo_V2;
constexpr Getter<326, const Value*, const ValueInfo*> ValueInfo_GetInitializerValue;
constexpr Getter<331, bool, const ValueInfo*> ValueInfo_IsConstantInitializer;
constexpr Getter<332, bool, const ValueInfo*> ValueInfo_IsFromOuterScope;
constexpr Getter<336, size_t, const Graph*> Graph_GetNumOperatorSets;
constexpr Checked<337, const Graph*, const char**, int64_t*, size_t> Graph_GetOperatorSets;
constexpr Getter<338, size_t, const Graph*> Graph_GetNumInputs;
constexpr Checked<339, const Graph*, const ValueInfo**, size_t> Graph_GetInputs;
constexpr Getter<340, size_t, const Graph*> Graph_GetNumOutputs;
constexpr Checked<341, const Graph*, const ValueInfo**, size_t> Graph_GetOutputs;
constexpr Getter<342, size_t, const Graph*> Graph_GetNumInitializers;
constexpr Checked<343, const Graph*, const ValueInfo**, size_t> Graph_GetInitializers;
constexpr Getter<344, size_t, const Graph*> Graph_GetNumNodes;
constexpr Checked<345, const Graph*, const Node**, size_t> Graph_GetNodes;
constexpr Getter<346, const Node*, const Graph*> Graph_GetParentNode;
constexpr Getter<349, const char*, const Node*> Node_GetName;
constexpr Getter<350, const char*, const Node*> Node_GetOperatorType;
constexpr Getter<351, const char*, const Node*> Node_GetDomain;
constexpr Getter<353, size_t, const Node*> Node_GetNumInputs;
constexpr Checked<354, const Node*, const ValueInfo**, size_t> Node_GetInputs;
constexpr Getter<355, size_t, const Node*> Node_GetNumOutputs;
constexpr Checked<356, const Node*, const ValueInfo**, size_t> Node_GetOutputs;
constexpr Getter<357, size_t, const Node*> Node_GetNumImplicitInputs;
constexpr Checked<358, const Node*, const ValueInfo**, size_t> Node_GetImplicitInputs;
constexpr Getter<359, size_t, const Node*> Node_GetNumAttributes;
constexpr Checked<360, const Node*, const Attribute**, size_t> Node_GetAttributes;
constexpr Getter<362, Value*, const Attribute*> OpAttr_GetTensorAttributeAsOrtValue;
constexpr Getter<363, AttributeKind, const Attribute*> OpAttr_GetType;
constexpr Getter<364, const char*, const Attribute*> OpAttr_GetName;
constexpr Getter<365, size_t, const Node*> Node_GetNumSubgraphs;
constexpr Checked<366, const Node*, const Graph**, size_t, const char**> Node_GetSubgraphs;
constexpr Getter<368, const char*, const Node*> Node_GetEpName;
constexpr Getter<378, const void*, const Value*> GetTensorData;
constexpr Getter<379, Pairs*, const SessionOptions*> GetSessionOptionsConfigEntries;
constexpr Function<384, void*(void* stream)> SyncStream_GetHandle;
/// Since 1.24.
constexpr Function<390, bool(const TensorType*)> TensorTypeAndShape_HasShape;

constexpr auto kProviders = &Tables::providers;
constexpr CheckedIn<0, kProviders, Factory*, const Hardware*, const Pairs*, const Pairs*,
                    EpDevice**>
    CreateEpDevice;
constexpr CheckedIn<2, kProviders, FusionInfo*, const Node* const*, size_t, const FusionOptions*>
    EpGraphSupportInfo_AddNodesToFuse;
constexpr CheckedIn<5, kProviders, EpDevice*, const MemoryInfo*> EpDevice_AddAllocatorInfo;
constexpr Function<7, const MemoryDevice*(const Value*), kProviders> Value_GetMemoryDevice;
constexpr Function<9, DeviceKind(const MemoryDevice*), kProviders> MemoryDevice_GetDeviceType;
constexpr Function<11, uint32_t(const MemoryDevice*), kProviders> MemoryDevice_GetVendorId;
constexpr Function<12, uint32_t(const MemoryDevice*), kProviders> MemoryDevice_GetDeviceId;
/// These two since 1.24.
constexpr CheckedIn<16, kProviders, DeviceKind, uint32_t, uint32_t, const char*, const Pairs*,
                    Hardware**>
    CreateHardwareDevice;
constexpr Function<17, void(Hardware*), kProviders> ReleaseHardwareDevice;

}  // namespace burnish::ort
