#include "engine/compile.h"

#include "cpu/backend.h"
#include "engine/source.h"
#include "fusion/fuse.h"
#include "passes/optimize.h"
#include "plan/size_ranges.h"
#include "support/debug.h"
#include "support/interrupt.h"
#include "support/log.h"

namespace burnish {
namespace {

PassOptions pass_options(const CompileJob& job) {
  const BuildOptions& options = job.source.options;
  if (options.weight_bits != 0 && options.weight_bits != 4 && options.weight_bits != 8)
    throw Error(text("weights cannot be quantized to {} bits", options.weight_bits),
                "choose 8 or 4");
  PassOptions passes{job.interpreted ? Capabilities::all() : job.backend->capabilities(),
                     {},
                     options.tf32,
                     options.weight_bits,
                     options.sparse_weights};
  if (options.sparse_weights && !passes.device.sparse_products)
    log_at(Severity::info, "there are no sparse kernels for {}", job.backend->description());
  if (!(options.fp16 || options.bf16) || job.overflowed.size() > kMostWidenedNodes) return passes;
  const DataType narrow = options.fp16 ? DataType::f16 : DataType::bf16;
  if (passes.device.multiplies(narrow)) {
    passes.narrow = {narrow, job.overflowed};
  } else if (!passes.device.tensor_cores) {
    log_message(Severity::info, "the CPU back end computes in fp32");
  } else {
    log_at(Severity::warning, "{} has no {}, so fp32 is used", job.backend->description(),
           name_of(narrow));
  }
  return passes;
}

void log_memory(const Plan& plan) {
  if (plan.backend->uses_host_memory()) return;
  constexpr double kMiB = 1 << 20;
  int64_t weights = 0;
  for (size_t buffer = 0; buffer < plan.constants.size(); ++buffer) {
    if (plan.constants[buffer]) weights += plan.program.buffers[buffer].bytes().constant_term();
  }
  log_at(Severity::info, "Device memory: {:.1f} MiB of weights, {:.1f} MiB of arena",
         static_cast<double>(weights) / kMiB, static_cast<double>(plan.arena_bytes) / kMiB);
}

onnx::ModelSource model_to_import(const CompileJob& job) {
  onnx::ModelSource model = model_of(job.source);
  // Calibration's engines and a widened plan only repeat what another import has said.
  if (job.overflowed.empty() && !job.source.options.calibrating && !job.source.scales_are_input)
    model.logged_repairs = job.logged_repairs;
  return model;
}

Compiled compile_decided(const CompileJob& job, onnx::ModelSource model, TuningRequest request) {
  if (request.progress) request.progress("Importing", 0, 1);
  onnx::Layouts layouts;
  model.layouts = &layouts;
  Compiled result{.module = onnx::import_model(model, job.source.options)};
  Module& module = result.module;
  optimize(module, pass_options(job));
  warn_if_opt_shapes_fail(module);
  result.tensors = describe_tensors(module, job.source, layouts);
  if (request.progress) request.progress("Importing", 1, 1);
  if (job.interpreted) return result;

  std::shared_ptr<Backend> host;
  if (!job.backend->uses_host_memory()) host = cpu::make_backend({.optimization_level = 0});
  Program program = fuse(module, std::bind_front(&Backend::accepts, job.backend.get()),
                         /*for_gpu=*/host != nullptr);
  if (host && !debug::skips_pass("fuse_launches")) fuse_launches(program);
  if (debug::dumping()) debug::dump("fused.txt", program.str());
  request.options = tactic_options(job.source.options);
  request.profiles = size_profiles(module, result.tensors);
  // On the CPU each kernel packs its own copy of the weights, and adapts to the size by itself.
  if (host) {
    for (SizeProfile& profile : request.profiles)
      profile.probes = find_probes(module, program, profile);
  }
  result.plan = make_plan(std::move(program), job.backend, request, std::move(host));
  log_memory(*result.plan);
  return result;
}

std::unique_ptr<Variants> variants_of(const CompileJob& job, const Interface& tensors,
                                      bool may_compile) {
  return std::make_unique<Variants>([=](std::span<const onnx::Decision> decisions) {
    onnx::ModelSource model = model_to_import(job);
    model.decisions = decisions;
    auto variant = std::make_shared<const Compiled>(compile_decided(
        job, model, {.may_compile = may_compile, .progress = [](auto...) { poll_interrupt(); }}));
    for (size_t i = 0; i < tensors.outputs.size(); ++i) {
      const TensorInfo& declared = tensors.outputs[i];
      const DataType found = variant->tensors.outputs[i].type;
      if (found == declared.type) continue;
      throw Error(text("output '{}' is declared as {}, but is {}", declared.name,
                       name_of(declared.type), name_of(found)),
                  "correct the model's declaration");
    }
    return variant;
  });
}

}  // namespace

TacticOptions tactic_options(const BuildOptions& options) {
  if (options.optimization_level < 0 || options.optimization_level > 5) {
    throw Error(text("there is no optimization level {}", options.optimization_level),
                "choose from 0 to 5");
  }
  return {options.tf32, options.workspace.value_or(SIZE_MAX), options.optimization_level};
}

std::shared_ptr<const Compiled> compile(CompileJob job, const TuningRequest& request) {
  onnx::ModelSource model = model_to_import(job);
  model.trusts_names = true;
  Compiled result;
  try {
    BoundOps plugins;
    model.ops_to_save = &plugins;
    result = compile_decided(job, model, request);
    result.plugin_states = save_ops(plugins);
    job.source.plugin_states.merge(SavedOps(result.plugin_states));
    if (!result.module.presumed_equal.empty())
      result.fallback = variants_of(job, result.tensors, request.may_compile);
  } catch (const onnx::Question& question) {
    log_at(Severity::info, "the inputs decide, for {}; a plan is built for each value on first use",
           question.subject);
    onnx::Layouts layouts;
    model.layouts = &layouts;
    result.module = onnx::import_interface(model, job.source.options);
    result.tensors = describe_tensors(result.module, job.source, layouts);
    result.variants = variants_of(job, result.tensors, request.may_compile);
  } catch (const Overflow& in_weights) {
    job.overflowed.push_back(in_weights.node());
    return compile(job, request);
  }
  result.overflowed = job.overflowed;
  return std::make_shared<const Compiled>(std::move(result));
}

}  // namespace burnish
