// All that knows oneDNN. It serves versions 2 and 3, whose C interfaces differ.
#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "cpu/tile/kernel.h"
#include "support/error.h"
#include "support/library.h"

#if __has_include(<oneapi/dnnl/dnnl.h>)
#include <oneapi/dnnl/dnnl.h>

/// Calls a function of the library, which is looked up once.
#define ONEDNN(name, ...)                                                     \
  [&] {                                                                       \
    static auto* const kFunction = library().function<decltype(name)>(#name); \
    return kFunction(__VA_ARGS__);                                            \
  }()
#endif

namespace burnish::cpu {

#ifdef ONEDNN

namespace {

const SharedLibrary& library() {
  static const SharedLibrary kLibrary = [] {
    try {
      // A wheel's own copy: see cmake/CpuLibraries.cmake.
      return SharedLibrary(text("libburnish_dnnl.so.{}", DNNL_VERSION_MAJOR));
    } catch (const Error&) {
      return SharedLibrary(text("libdnnl.so.{}", DNNL_VERSION_MAJOR));
    }
  }();
  return kLibrary;
}

void check(dnnl_status_t status) {
  if (status != dnnl_success) throw Error(text("oneDNN failed with status {}", int{status}));
}

template <class T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

dnnl_engine_t engine() {
  static dnnl_engine* const kEngine = [] {
    dnnl_engine_t made = nullptr;
    check(ONEDNN(dnnl_engine_create, &made, dnnl_cpu, 0));
    return made;
  }();
  return kEngine;
}

#if DNNL_VERSION_MAJOR < 3
using Layout = std::shared_ptr<dnnl_memory_desc_t>;
#else
using Layout = std::shared_ptr<dnnl_memory_desc>;
#endif
using LayoutView = const Layout::element_type*;

/// Without strides, the library chooses.
Layout make_layout(const Dims& dims, const Dims& strides = {}) {
  const auto rank = static_cast<int>(dims.size());
#if DNNL_VERSION_MAJOR < 3
  auto layout = std::make_shared<dnnl_memory_desc_t>();
  check(strides.empty() ? ONEDNN(dnnl_memory_desc_init_by_tag, layout.get(), rank, dims.data(),
                                 dnnl_f32, dnnl_format_tag_any)
                        : ONEDNN(dnnl_memory_desc_init_by_strides, layout.get(), rank, dims.data(),
                                 dnnl_f32, strides.data()));
  return layout;
#else
  dnnl_memory_desc_t made = nullptr;
  check(strides.empty() ? ONEDNN(dnnl_memory_desc_create_with_tag, &made, rank, dims.data(),
                                 dnnl_f32, dnnl_format_tag_any)
                        : ONEDNN(dnnl_memory_desc_create_with_strides, &made, rank, dims.data(),
                                 dnnl_f32, strides.data()));
  return {made, [](dnnl_memory_desc_t layout) { ONEDNN(dnnl_memory_desc_destroy, layout); }};
#endif
}

/// `shape` is [images, spatial..., channels] and row-major; the library lists channels second.
Layout channels_last(Dims shape) {
  Dims strides = strides_of(shape);
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return make_layout(shape, strides);
}

class Primitive {
 public:
  struct Argument {
    int role = 0;
    LayoutView layout = nullptr;
    void* data = nullptr;
  };

  /// `describe(&descriptor, attributes)` makes the primitive's descriptor.
  template <class Describe>
  explicit Primitive(const Describe& describe) {
    dnnl_primitive_attr_t attributes = nullptr;
    check(ONEDNN(dnnl_primitive_attr_create, &attributes));
    const Handle<dnnl_primitive_attr> owner(
        attributes, [](auto* made) { ONEDNN(dnnl_primitive_attr_destroy, made); });
    // With scratch memory of its own, a primitive could not be shared between threads.
    check(ONEDNN(dnnl_primitive_attr_set_scratchpad_mode, attributes, dnnl_scratchpad_mode_user));
    dnnl_primitive_desc_t descriptor = nullptr;
    check(describe(&descriptor, attributes));
    descriptor_.reset(descriptor);
    dnnl_primitive_t primitive = nullptr;
    check(ONEDNN(dnnl_primitive_create, &primitive, descriptor));
    primitive_.reset(primitive);
  }

  LayoutView layout(dnnl_query_t what) const {
    return ONEDNN(dnnl_primitive_desc_query_md, descriptor_.get(), what, 0);
  }
  size_t bytes(dnnl_query_t what) const { return ONEDNN(dnnl_memory_desc_get_size, layout(what)); }

  void run(std::vector<Argument> arguments, void* scratch) const {
    if (bytes(dnnl_query_scratchpad_md) > 0) {
      arguments.push_back({DNNL_ARG_SCRATCHPAD, layout(dnnl_query_scratchpad_md), scratch});
    }
    std::vector<Handle<dnnl_memory>> owners;
    std::vector<dnnl_exec_arg_t> bound;
    for (const Argument& argument : arguments) {
      dnnl_memory_t memory = nullptr;
      check(ONEDNN(dnnl_memory_create, &memory, argument.layout, engine(), argument.data));
      owners.emplace_back(memory, [](auto* made) { ONEDNN(dnnl_memory_destroy, made); });
      bound.push_back({argument.role, memory});
    }
    dnnl_stream_t stream = nullptr;
    check(ONEDNN(dnnl_stream_create, &stream, engine(), dnnl_stream_default_flags));
    const Handle<dnnl_stream> owner(stream, [](auto* made) { ONEDNN(dnnl_stream_destroy, made); });
    check(ONEDNN(dnnl_primitive_execute, primitive_.get(), stream, static_cast<int>(bound.size()),
                 bound.data()));
    check(ONEDNN(dnnl_stream_wait, stream));
  }

 private:
  Handle<dnnl_primitive_desc> descriptor_{
      nullptr, [](auto* made) { ONEDNN(dnnl_primitive_desc_destroy, made); }};
  Handle<dnnl_primitive> primitive_{nullptr,
                                    [](auto* made) { ONEDNN(dnnl_primitive_destroy, made); }};
};

/// A primitive has fixed sizes, so a symbolic batch is done an item at a time.
struct Work {
  Work(const Region& region, const Anchor& anchor)
      : items(region.outer[0].is_constant() ? 1 : region.outer[0]),
        input(one_item(anchor.inputs[0].shape)),
        result(one_item(region.outer)) {}

  static Dims one_item(Shape shape) {
    if (!shape[0].is_constant()) shape[0] = 1;
    return evaluate(shape, {});
  }
  int64_t rows() const { return count_of(result) / result.back(); }

  Size items;
  Dims input;
  Dims result;
};

/// The weights' sizes and strides, in the library's order of axes.
std::pair<Dims, Dims> describe_weights(const Anchor& anchor) {
  Dims dims;
  Dims strides;
  const View& view = anchor.inputs[1];
  const auto* conv = std::get_if<Conv>(&anchor.op);
  for (int64_t axis = conv != nullptr ? 0 : view.rank() - 2; axis < view.rank(); ++axis) {
    dims.push_back(view.dim(axis).constant_term());
    strides.push_back(std::max<int64_t>(view.stride(axis).value_or(0).constant_term(), 1));
  }
  if (conv == nullptr) return {dims, strides};
  std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  if (conv->groups > 1) {
    dims[0] /= conv->groups;
    strides.insert(strides.begin(), dims[0] * strides[0]);
    dims.insert(dims.begin(), conv->groups);
  }
  return {dims, strides};
}

Primitive make_convolution(const Conv& conv, const Work& work, const Layout& weights) {
  const Layout x = channels_last(work.input);
  const Layout y = channels_last(work.result);
  const Dims before = evaluate(conv.pad_before, {});
  const Dims after = evaluate(conv.pad_after, {});
  Dims gaps = conv.dilations;
  for (int64_t& gap : gaps) --gap;
  return Primitive([&](dnnl_primitive_desc_t* made, dnnl_primitive_attr_t attributes) {
#if DNNL_VERSION_MAJOR < 3
    dnnl_convolution_desc_t operation;
    check(ONEDNN(dnnl_dilated_convolution_forward_desc_init, &operation, dnnl_forward_inference,
                 dnnl_convolution_direct, x.get(), weights.get(), nullptr, y.get(),
                 conv.strides.data(), gaps.data(), before.data(), after.data()));
    return ONEDNN(dnnl_primitive_desc_create, made, &operation, attributes, engine(), nullptr);
#else
    return ONEDNN(dnnl_convolution_forward_primitive_desc_create, made, engine(),
                  dnnl_forward_inference, dnnl_convolution_direct, x.get(), weights.get(), nullptr,
                  y.get(), conv.strides.data(), gaps.data(), before.data(), after.data(),
                  attributes);
#endif
  });
}

Primitive make_product(const Work& work, const Layout& weights) {
  const Layout x = channels_last({work.rows(), work.input.back()});
  const Layout y = channels_last({work.rows(), work.result.back()});
  return Primitive([&](dnnl_primitive_desc_t* made, dnnl_primitive_attr_t attributes) {
#if DNNL_VERSION_MAJOR < 3
    dnnl_matmul_desc_t operation;
    check(ONEDNN(dnnl_matmul_desc_init, &operation, x.get(), weights.get(), nullptr, y.get()));
    return ONEDNN(dnnl_primitive_desc_create, made, &operation, attributes, engine(), nullptr);
#else
    return ONEDNN(dnnl_matmul_primitive_desc_create, made, engine(), x.get(), weights.get(),
                  nullptr, y.get(), attributes);
#endif
  });
}

Primitive make_primitive(const Anchor& anchor, const Work& work) {
  const Layout weights = make_layout(describe_weights(anchor).first);
  const auto* conv = std::get_if<Conv>(&anchor.op);
  return conv != nullptr ? make_convolution(*conv, work, weights) : make_product(work, weights);
}

// The epilogue is ours rather than a post-op: the library's ReLU and clip turn NaN into a number.
class OnednnKernel : public Kernel {
 public:
  OnednnKernel(const Region& region, const Anchor& anchor, InstructionSet set)
      : anchor_(anchor),
        input_start_(anchor.inputs[0].start()),
        work_(region, anchor),
        primitive_(make_primitive(anchor, work_)),
        epilogue_(region, set),
        understudy_(make_matrix_kernel(region, set, false)),
        sums_bytes_(align_up(primitive_.bytes(dnnl_query_dst_md), kPage)) {}

  Size scratch_bytes() const override {
    return static_cast<int64_t>(sums_bytes_ + primitive_.bytes(dnnl_query_scratchpad_md));
  }
  bool packs(int operand) const override { return understudy_->packs(operand); }

  void pack(std::span<void* const> operands, Stream& stream) override {
    understudy_->pack(operands, stream);
    if (!has_its_threads()) return;
    const auto [dims, strides] = describe_weights(anchor_);
    const Layout from = make_layout(dims, strides);
    const LayoutView to = primitive_.layout(dnnl_query_weights_md);
    const Primitive reorder([&](dnnl_primitive_desc_t* made, dnnl_primitive_attr_t attributes) {
      return ONEDNN(dnnl_reorder_primitive_desc_create, made, from.get(), engine(), to, engine(),
                    attributes);
    });
    const View& view = anchor_.inputs[1];
    float* const source =
        static_cast<float*>(operands[view.operand]) + view.start().constant_term();
    weights_ = allocate_pages(primitive_.bytes(dnnl_query_weights_md));
    reorder.run({{DNNL_ARG_FROM, from.get(), source}, {DNNL_ARG_TO, to, weights_.get()}},
                allocate_host(reorder.bytes(dnnl_query_scratchpad_md)).get());
  }

  void launch(const Launch& launch) const override {
    if (!weights_ || !has_its_threads()) return understudy_->launch(launch);
    auto* const sums = static_cast<char*>(launch.scratch);
    const int64_t rows = work_.rows();
    const int64_t columns = work_.result.back();
    const int64_t pitch = columns * int64_t{sizeof(float)};
    const int threads = threads_for(static_cast<double>(rows * columns));
    float* input = static_cast<float*>(launch.operands[anchor_.inputs[0].operand]) +
                   input_start_.evaluate(launch.symbols);
    const int64_t items = work_.items.evaluate(launch.symbols);
    for (int64_t item = 0; item < items; ++item, input += count_of(work_.input)) {
      primitive_.run({{DNNL_ARG_SRC, primitive_.layout(dnnl_query_src_md), input},
                      {DNNL_ARG_WEIGHTS, primitive_.layout(dnnl_query_weights_md), weights_.get()},
                      {DNNL_ARG_DST, primitive_.layout(dnnl_query_dst_md), sums}},
                     sums + sums_bytes_);
      parallel_for(rows, threads, [&](int64_t first, int64_t last) {
        epilogue_.run(launch, (item * rows) + first, last - first, 0, columns,
                      {sums + (first * pitch), pitch});
      });
    }
  }

 private:
  static constexpr size_t kPage = 4096;

  // A primitive divides its work when it is made. With other threads, as after a fork, it leaves
  // results unwritten and says nothing.
  bool has_its_threads() const { return threads_ > 0 && guaranteed_threads() == threads_; }

  Anchor anchor_;
  Size input_start_;
  Work work_;
  Primitive primitive_;
  Epilogue epilogue_;
  std::unique_ptr<Kernel> understudy_;
  int threads_ = guaranteed_threads();
  size_t sums_bytes_;
  std::shared_ptr<void> weights_;
};

}  // namespace

std::unique_ptr<Kernel> make_onednn_kernel(const Region& region, InstructionSet set) {
  return std::make_unique<OnednnKernel>(region, anchor_of(region), set);
}

void load_onednn() { engine(); }

#else

constexpr const char* kNoHeaders = "burnish was compiled without oneDNN's headers";

void load_onednn() { throw Error(kNoHeaders); }

std::unique_ptr<Kernel> make_onednn_kernel(const Region& /*region*/, InstructionSet /*set*/) {
  throw Error(kNoHeaders);
}

#endif

}  // namespace burnish::cpu
