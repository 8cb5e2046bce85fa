// Results, in trtexec's layouts: as log lines, and as JSON.
#pragma once

#include "cli/benchmark.h"

namespace burnish::cli {

struct LayerTime {
  std::string name;
  double total = 0;
  double average = 0;
  double median = 0;
  double percentage = 0;
};

struct LayerProfile {
  size_t runs = 0;
  std::vector<LayerTime> layers;
  LayerTime whole;
};

double median_compute_ms(const Measurements& measurements);
LayerProfile summarize_profile(const Engine& engine, const Measurements& measurements);

void print_summary(const Measurements& measurements, const Options& options);
void print_outputs(const Engine& engine, std::span<const Tensor> outputs);
void print_profile(const LayerProfile& profile);
/// On a GPU: how near each layer came to the limit of memory or of arithmetic.
void print_limits(const Engine& engine, std::span<const Tensor> inputs,
                  const LayerProfile& profile);
void print_layers(const Engine& engine, bool detailed);

std::string times_json(std::span<const InferenceTimes> times);
std::string outputs_json(const Engine& engine, std::span<const Tensor> outputs);
std::string profile_json(const LayerProfile& profile);
std::string layers_json(const Engine& engine, bool detailed);

/// A page that needs no other file. `source` is the path of the model or engine.
std::string page_html(const Engine& engine, std::string_view source, std::string_view device,
                      const std::optional<LayerProfile>& profile);

}  // namespace burnish::cli
