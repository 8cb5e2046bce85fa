// What the test programs share. Their model has these tensors:
//   x: float[n, 4]  ->  y = relu(x W): float[n, 3], and found = nonzero(y): int64[2, ?]
#pragma once

#include <NvInfer.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define CHECK(condition) \
  if (!(condition)) std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)

static struct Logger : nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kINFO) std::puts(message);
    if (severity <= Severity::kERROR) error = message;
  }
  bool said(const char* words) const { return error.find(words) != std::string::npos; }
  std::string error;
} logger;

struct DeviceBuffer {
  explicit DeviceBuffer(size_t bytes) { CHECK(cudaMalloc(&data, bytes) == cudaSuccess); }
  DeviceBuffer(const DeviceBuffer&) = delete;
  ~DeviceBuffer() { cudaFree(data); }

  template <class T>
  std::vector<T> read(size_t count) const {
    std::vector<T> values(count);
    CHECK(cudaMemcpy(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost) ==
          cudaSuccess);
    return values;
  }
  void* data = nullptr;
};

inline std::vector<float> make_input(int rows) {
  std::vector<float> x(rows * 4);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>((i * 7 + rows) % 9) - 4;
  return x;
}

inline std::vector<float> expected_y(const std::vector<float>& x) {
  std::vector<float> y(x.size() / 4 * 3);
  for (size_t i = 0; i < y.size(); ++i) {
    for (size_t k = 0; k < 4; ++k)
      y[i] += x[i / 3 * 4 + k] * (static_cast<float>(k * 3 + i % 3) / 8 - 0.5F);
    y[i] = std::max(y[i], 0.0F);
  }
  return y;
}
