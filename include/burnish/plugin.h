/* The C interface for operators that burnish lacks. docs/plugins.md is its manual. */
#ifndef BURNISH_PLUGIN_H
#define BURNISH_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BURNISH_PLUGIN_ABI 1

/* An element type is ONNX's number for it. These are the usual ones. */
enum {
  BURNISH_F32 = 1,
  BURNISH_U8 = 2,
  BURNISH_I8 = 3,
  BURNISH_I32 = 6,
  BURNISH_I64 = 7,
  BURNISH_BOOL = 9,
  BURNISH_F16 = 10,
  BURNISH_F64 = 11,
  BURNISH_BF16 = 16
};

/* An attribute of the node. The pointer for its kind is set, and the others are null. */
struct BurnishAttribute {
  const char* name;
  size_t count;
  const int64_t* integers;
  const float* floats;
  const char* text;
};

/* Stands for a size that may be known only at run time. It is not the number itself. */
struct BurnishSize {
  int64_t handle;
};

struct BurnishTensorType {
  int32_t type;
  int32_t rank;
  const struct BurnishSize* shape;
};

/* A node that is being built. Nothing in it outlives the call that it is given to. */
struct BurnishNode {
  const struct BurnishAttribute* attributes;
  size_t attribute_count;
  /* Change an input's `type` to have it converted to that before every call. */
  struct BurnishTensorType* inputs;
  size_t input_count;
  size_t output_count;

  struct BurnishSize (*constant)(struct BurnishNode* node, int64_t value);
  /* `operation` is '+', '-', '*', '/' (rounding down), '<' (the lesser) or '>' (the greater). */
  struct BurnishSize (*combine)(struct BurnishNode* node, struct BurnishSize left, char operation,
                                struct BurnishSize right);
  /* Call it for each output. The shape is copied. */
  void (*set_output)(struct BurnishNode* node, size_t index, struct BurnishTensorType type);
};

/* Dense and row-major. Inputs must not be written to. */
struct BurnishTensor {
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  void* data;
};

struct BurnishCall {
  const struct BurnishAttribute* attributes;
  size_t attribute_count;
  const struct BurnishTensor* inputs;
  size_t input_count;
  const struct BurnishTensor* outputs;
  size_t output_count;
};

/* Each function returns null, or a message that says what is wrong and stays valid. Any thread may
   call them. */
struct BurnishPlugin {
  /* These three are matched with a node's op_type, plugin_version and plugin_namespace. A null
     version is "1", and a null namespace is "". */
  const char* name;
  const char* version;
  const char* name_space;
  const char* (*describe)(struct BurnishNode* node);
  /* Either of these may be null. */
  const char* (*run_cpu)(const struct BurnishCall* call);
  /* Only queues work on `stream`, a cudaStream_t. That may be captured, and replayed. */
  const char* (*run_cuda)(const struct BurnishCall* call, void* stream);
};

struct BurnishPluginList {
  /* BURNISH_PLUGIN_ABI */
  int32_t abi;
  size_t count;
  const struct BurnishPlugin* plugins;
};

/* A plugin library defines this function. What it returns must stay valid. */
__attribute__((visibility("default"))) const struct BurnishPluginList* burnish_plugins(void);

#ifdef __cplusplus
}
#endif

#endif
