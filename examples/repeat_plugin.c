/* A plugin, RepeatColumns: it repeats each element of a matrix `times` times along the rows, and
   also gives each row's position of the largest element.

     cc -shared -fPIC -I INCLUDE_FOLDER repeat_plugin.c -o librepeat.so
     burnish --onnx=model.onnx --plugins=./librepeat.so */
#include <burnish/plugin.h>
#include <string.h>

static const char* describe(struct BurnishNode* node) {
  const struct BurnishAttribute* times = node->attributes;
  if (node->attribute_count != 1 || strcmp(times->name, "times") != 0 || times->integers == NULL ||
      times->count != 1 || times->integers[0] < 1) {
    return "it takes one attribute, 'times', a positive integer";
  }
  if (node->input_count != 1 || node->inputs[0].rank != 2 || node->output_count != 2) {
    return "it takes one matrix, and has two outputs";
  }
  node->inputs[0].type = BURNISH_F32;
  const struct BurnishSize* given = node->inputs[0].shape;
  const struct BurnishSize shape[] = {
      given[0], node->combine(node, given[1], '*', node->constant(node, times->integers[0]))};
  node->set_output(node, 0, (struct BurnishTensorType){BURNISH_F32, 2, shape});
  node->set_output(node, 1, (struct BurnishTensorType){BURNISH_I64, 1, shape});
  return NULL;
}

static const char* run_cpu(const struct BurnishCall* call) {
  const int64_t times = call->attributes[0].integers[0];
  const int64_t rows = call->inputs[0].shape[0];
  const int64_t columns = call->inputs[0].shape[1];
  if (columns == 0) return "its rows are empty";
  const float* row = call->inputs[0].data;
  float* repeated = call->outputs[0].data;
  int64_t* largest = call->outputs[1].data;
  for (int64_t i = 0; i < rows; ++i, row += columns) {
    largest[i] = 0;
    for (int64_t j = 0; j < columns; ++j) {
      if (row[j] > row[largest[i]]) largest[i] = j;
      for (int64_t k = 0; k < times; ++k) *repeated++ = row[j];
    }
  }
  return NULL;
}

const struct BurnishPluginList* burnish_plugins(void) {
  static const struct BurnishPlugin plugin = {
      .name = "RepeatColumns", .describe = describe, .run_cpu = run_cpu};
  static const struct BurnishPluginList list = {BURNISH_PLUGIN_ABI, 1, &plugin};
  return &list;
}
