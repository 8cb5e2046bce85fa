// A refit is a reload: the model is changed, and compiled again with the saved choices and kernels.
// So whatever depends on the weights' values, such as folding and precision, is decided anew.
#include "burnish/refit.h"

#include "cpu/threads.h"
#include "cuda/driver.h"
#include "engine/engine_impl.h"
#include "engine/foreign_files.h"
#include "engine/source.h"
#include "engine/source_weights.h"
#include "engine/weight_files.h"
#include "support/error.h"
#include "support/file.h"
#include "support/log.h"

namespace burnish {
namespace {

constexpr const char* kRefused = "the engine cannot be refitted";

void check_weight(const WeightInfo& info, DataType type, const Dims& shape) {
  if (type != info.type) {
    throw Error(text("the weight '{}' is given as {}, but the engine's is {}", info.name,
                     name_of(type), name_of(info.type)),
                text("convert it to {}", name_of(info.type)));
  }
  if (shape != info.shape) {
    throw Error(text("the weight '{}' is given with the shape {}, but the engine's has {}",
                     info.name, format_dims(shape), format_dims(info.shape)),
                "give it as the ONNX model has it, or build a new engine");
  }
}

/// Most of the time goes to the first touch of new pages, which threads can share.
Bytes copy_from_host(const void* data, size_t size) {
  constexpr int64_t kPortion = 2 << 20;
  const std::string_view all(static_cast<const char*>(data), size);
  const auto copy = std::static_pointer_cast<char>(cpu::allocate_pages(size));
  cpu::parallel_for(ceil_div(static_cast<int64_t>(size), kPortion),
                    cpu::threads_for(static_cast<double>(size)), [&](int64_t first, int64_t last) {
                      const size_t start = first * kPortion;
                      copy_unchanged(all.substr(start, (last - first) * kPortion),
                                     copy.get() + start);
                    });
  return {copy, {copy.get(), size}};
}

Bytes copy_from_device(const void* data, size_t size, Stream& stream) {
  const auto copy = std::static_pointer_cast<char>(cpu::allocate_pages(size));
  stream.copy(copy.get(), data, size);
  stream.synchronize();
  return {copy, {copy.get(), size}};
}

EngineSource with_weights(const EngineState& state, const NamedWeights& weights, void* handle) {
  const SourceWeights own(state.file.source);
  for (const auto& [name, weight] : weights) {
    const TensorView& given = weight.tensor;
    check_weight(own.at(name).info, given.type, given.shape);
    if (given.data == nullptr && count_of(given.shape) > 0)
      throw Error(text("the weight '{}' has a null pointer", name), "give the address of its data");
  }
  const std::unique_ptr<Stream> stream = state.backend->make_stream();
  stream->redirect(handle != nullptr ? handle : CU_STREAM_LEGACY);
  SourceWeights::Changes changes;
  for (const auto& [name, weight] : weights) {
    const auto& [type, shape, data] = weight.tensor;
    const size_t size = count_of(shape) * size_of(type);
    const bool on_host = weight.location == Location::host || state.backend->uses_host_memory();
    changes[name] = onnx::encode_elements(
        {type, shape,
         on_host ? copy_from_host(data, size) : copy_from_device(data, size, *stream)});
  }
  return own.changed(changes);
}

/// Exporters write equal weights as an Identity, so those nodes vary with the values.
std::vector<const onnx::NodeProto*> layers_of(const onnx::Graph& graph) {
  std::vector<const onnx::NodeProto*> layers;
  for (const onnx::NodeProto& node : graph.nodes) {
    if (node.op_type != "Identity" && node.op_type != "Constant") layers.push_back(&node);
  }
  return layers;
}

void check_same_layers(const SourceWeights& own, const SourceWeights& given) {
  constexpr const char* kRemedy = "export it as the engine's model was, or build a new engine";
  const auto ours = layers_of(own.model().graph);
  const auto theirs = layers_of(given.model().graph);
  const auto kind = [](const onnx::NodeProto* node) { return node->op_type; };
  const auto [mine, other] = std::ranges::mismatch(ours, theirs, {}, kind, kind);
  if (mine != ours.end() || other != theirs.end()) {
    throw Error(text("its layer {} is {}, where the engine's model has {}", mine - ours.begin(),
                     other != theirs.end() ? kind(*other) : "missing",
                     mine != ours.end() ? kind(*mine) : "none"),
                kRemedy);
  }
  for (const onnx::FoundWeight& weight : given.all()) {
    const WeightInfo& info = weight.info;
    if (const onnx::FoundWeight* same = own.find(info.name)) {
      check_weight(same->info, info.type, info.shape);
    } else if (info.kind == WeightInfo::Kind::initializer) {
      own.at(info.name);
    }
  }
}

EngineSource with_model(const EngineSource& own, EngineSource given) {
  check_same_layers(SourceWeights(own), SourceWeights(given));
  given.options = own.options;
  given.origins.insert(given.origins.end(), own.origins.begin(), own.origins.end());
  return given;
}

/// `path` is empty if the file is only in memory. Nothing of `file` is kept.
EngineSource with_file(const EngineState& state, const Bytes& file, const std::string& path) {
  if (!is_safetensors(file.view())) {
    refuse_foreign_model(file.view());
    // A build's copy goes to a temporary file, which only one thread can write.
    const Bytes copy = copy_from_host(file.data(), file.size());
    return with_model(state.file.source, read_checkpoint_model(copy, path));
  }
  EngineSource source = with_weights(state, read_safetensors(file), nullptr);
  if (!path.empty()) source.origins.push_back({"the new weights", real_path(path)});
  return source;
}

void check_same_tensors(const std::vector<TensorInfo>& before,
                        const std::vector<TensorInfo>& after) {
  const auto show = [](const TensorInfo& info) {
    return text("'{}' ({} {})", info.name, name_of(info.type), format_dims(info.shape));
  };
  const auto same = [&](const TensorInfo& a, const TensorInfo& b) {
    return show(a) == show(b) && a.layout.format == b.layout.format &&
           a.layout.channels == b.layout.channels;
  };
  if (std::ranges::equal(before, after, same)) return;
  throw Error(
      text("it would have {} in place of {}", join(after, ", ", show), join(before, ", ", show)),
      "build a new engine, since its inputs or outputs change");
}

// A caller's programs, and `Engine::inputs`, rely on these.
void check_same_interface(const Interface& before, const Interface& after) {
  check_same_tensors(before.inputs(), after.inputs());
  check_same_tensors(before.outputs, after.outputs);
  const auto scale = [](const TensorInfo& info) { return info.layout.scale; };
  if (std::ranges::equal(before.inputs(), after.inputs(), {}, scale, scale) &&
      std::ranges::equal(before.outputs, after.outputs, {}, scale, scale)) {
    return;
  }
  throw Error("the scale of an int8 input or output would change",
              "keep that scale, or build a new engine");
}

/// A graph that the caller has captured launches the kernels that it has, on the memory that it
/// has.
void update_captured(const Engine::Impl& engine, const Compiled& fresh) {
  const std::vector<std::shared_ptr<const Compiled>> captured = engine.captured();
  for (const auto& held : captured) {
    if (fresh.plan && can_take_weights(*held->plan, *fresh.plan)) continue;
    throw Error("the new weights need other kernels than a CUDA graph that was captured has",
                "destroy the contexts that were captured, refit, and capture new ones");
  }
  for (const auto& held : captured) take_weights(*held->plan, *fresh.plan);
}

void refit_with(const Engine& engine, const RefitOptions& options,
                const std::function<EngineSource(const EngineState&)>& change) {
  const Engine::Impl& impl = Engine::Impl::of(engine);
  const LogScope logging(impl.log);
  impl.usable_backend();
  const std::scoped_lock one_at_a_time(impl.refitting.get());
  const std::shared_ptr<const EngineState> old = impl.state();
  const auto& scales = old->file.source.options.scales;
  const bool has_scales =
      std::ranges::any_of(scales, [](auto& entry) { return entry.second != 0; });
  if (has_scales && !options.scales) {
    throw Error("its int8 scales were found for the weights that it has now",
                "give a calibration for the new weights, or the old one if it suits them too");
  }
  EngineSource source = reporting_exhaustion([&] { return change(*old); });
  if (options.scales) source.options.scales = *options.scales;
  if (const std::vector<std::string> missing = missing_weights(source); !missing.empty()) {
    throw Error(text("it was stripped of {}", some_names(missing)),
                "give all of the missing weights at once");
  }
  const std::shared_ptr<const EngineState> fresh = old->with(std::move(source), options.progress);
  check_same_interface(impl.tensors, fresh->compiled->tensors);
  update_captured(impl, *fresh->compiled);
  impl.replace(fresh);
}

void blaming(const std::string& subject, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    throw Error(error.cause(), error.remedy(),
                text("{}{}{}", subject, error.subject().empty() ? "" : ": ", error.subject()));
  }
}

EngineFile stripped_file(const Engine& engine, const std::vector<std::string>& names) {
  const std::shared_ptr<const EngineState> state = Engine::Impl::of(engine).state();
  const SourceWeights own(state->file.source);
  SourceWeights::Changes changes;
  for (const std::string& name : names) {
    if (!own.at(name).info.strippable)
      throw Error(text("the weight '{}' cannot be stripped", name), "leave it in the engine");
    changes[name] = std::nullopt;
  }
  return {own.changed(changes), state->file.plans};
}

}  // namespace

std::vector<WeightInfo> list_weights(const Engine& engine) {
  const std::shared_ptr<const EngineState> state = Engine::Impl::of(engine).state();
  const SourceWeights own(state->file.source);
  return map_items(own.all(), [](const onnx::FoundWeight& weight) { return weight.info; });
}

NamedWeights read_weights(const Engine& engine, const std::vector<std::string>& names) {
  const std::shared_ptr<const EngineState> state = Engine::Impl::of(engine).state();
  const SourceWeights own(state->file.source);
  NamedWeights weights;
  for (const std::string& name : names) weights[name] = own.read(own.at(name));
  return weights;
}

void refit(const Engine& engine, const NamedWeights& weights, const RefitOptions& options) {
  blaming(kRefused, [&] {
    refit_with(engine, options,
               [&](const EngineState& old) { return with_weights(old, weights, options.stream); });
  });
}

void refit_from_file(const Engine& engine, const std::string& path, const RefitOptions& options) {
  blaming(text("{} from '{}'", kRefused, path), [&] {
    refit_with(engine, options, [&](const EngineState& old) {
      return with_file(old, map_file(path, "file of weights"), path);
    });
  });
}

void refit_from_file(const Engine& engine, std::span<const std::byte> contents,
                     const RefitOptions& options) {
  blaming(kRefused, [&] {
    const Bytes lent(nullptr, {reinterpret_cast<const char*>(contents.data()), contents.size()});
    refit_with(engine, options, [&](const EngineState& old) { return with_file(old, lent, {}); });
  });
}

void save_stripped(const Engine& engine, const std::string& path,
                   const std::vector<std::string>& names) {
  write_engine_file(path, stripped_file(engine, names));
}

std::vector<std::byte> serialize_stripped(const Engine& engine,
                                          const std::vector<std::string>& names) {
  return serialize_engine_file(stripped_file(engine, names));
}

}  // namespace burnish
