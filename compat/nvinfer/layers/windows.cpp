// Convolution, deconvolution and pooling.
#include <algorithm>
#include <cmath>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

Dims joined(Dims head, const Dims& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Dims per_axis(const nv::Dims& given, size_t axes, int64_t least, const std::string& what) {
  Dims values = from_dims(given);
  if (values.size() != axes) {
    throw Error("its window has " + std::to_string(axes) + " axes, but its " + what + " has " +
                std::to_string(values.size()));
  }
  constexpr int64_t kMost = INT32_MAX;
  if (std::ranges::all_of(values, [&](int64_t value) { return value >= least && value <= kMost; }))
    return values;
  throw Error("its " + what + " must be from " + std::to_string(least) + " to 2^31 - 1");
}

struct Geometry {
  Geometry(const nv::IWindowLayer& layer, const nv::Dims& sizes, const nv::Dims* dilation = nullptr)
      : window(per_axis(sizes, sizes.nbDims, 1, "window")),
        strides(per_axis(layer.getStrideNd(), window.size(), 1, "stride")),
        dilations(dilation != nullptr ? per_axis(*dilation, window.size(), 1, "dilation")
                                      : Dims(window.size(), 1)),
        before(per_axis(layer.getPrePadding(), window.size(), 0, "padding")),
        after(per_axis(layer.getPostPadding(), window.size(), 0, "padding")),
        mode(layer.getPaddingMode()) {
    require_up_to(mode, nv::PaddingMode::kCAFFE_ROUND_UP);
    if (window.empty()) throw Error("its window has no axes");
    if (is_caffes()) after = before;
  }

  bool is_same() const {
    return mode == nv::PaddingMode::kSAME_UPPER || mode == nv::PaddingMode::kSAME_LOWER;
  }
  bool is_caffes() const { return mode >= nv::PaddingMode::kCAFFE_ROUND_DOWN; }
  bool rounds_up() const {
    return mode == nv::PaddingMode::kEXPLICIT_ROUND_UP || mode == nv::PaddingMode::kCAFFE_ROUND_UP;
  }
  int64_t reach(size_t axis) const { return (dilations[axis] * (window[axis] - 1)) + 1; }

  /// The further padding with which rounding down gives what rounding up should.
  Dims overhang(const Term& images) const {
    Dims extra(window.size());
    for (size_t i = 0; rounds_up() && i < extra.size(); ++i) {
      const int64_t size = images.dims()[2 + i];
      const int64_t span = size + before[i] + after[i] - reach(i);
      extra[i] = strides[i] - 1 - (size < 0 || span < 0 ? 0 : (span + strides[i] - 1) % strides[i]);
    }
    return extra;
  }

  Attributes attributes(const Dims& extra) const {
    Attributes all{{"kernel_shape", window}, {"strides", strides}};
    if (is_same()) {
      all["auto_pad"] = mode == nv::PaddingMode::kSAME_UPPER ? "SAME_UPPER" : "SAME_LOWER";
      return all;
    }
    Dims ends = after;
    for (size_t i = 0; i < extra.size(); ++i) ends[i] += extra[i];
    all["pads"] = joined(before, ends);
    return all;
  }

  Dims window;
  Dims strides;
  Dims dilations;
  Dims before;
  Dims after;
  nv::PaddingMode mode;
};

/// `work` on a tensor with one axis before its channels, however many `x` has.
Term on_images(const Term& x, size_t axes, const std::function<Term(const Term&)>& work) {
  Emitter& c = x.emitter();
  const int64_t leading = x.rank() - static_cast<int64_t>(axes) - 1;
  if (leading == 1) return work(x);
  if (leading < 1) {
    throw Error("its input needs a batch, channels and " + std::to_string(axes) + " more axes",
                "add axes of size 1 with a shuffle layer");
  }
  const auto with_head = [&](const Term& from, int64_t dropped, Terms head) {
    for (int64_t axis = dropped; axis < from.rank(); ++axis) head.push_back(from.size(axis));
    return from.reshaped(c.list(head));
  };
  Terms sizes;
  Term count = c.integer(1);
  for (int64_t axis = 0; axis < leading; ++axis) count = count * sizes.emplace_back(x.size(axis));
  return with_head(work(with_head(x, leading, {count})), 1, sizes);
}

/// From the layer's weights, or else from an input. It is empty if there is neither.
Term parameter(Emitter& c, size_t input, const nv::Weights& weights, nv::WeightsRole role,
               const Dims& shape) {
  const Term given = c.optional_input(input);
  if (!given) return weights.count == 0 && input == 2 ? Term() : c.weights(weights, role, shape);
  if (weights.count == 0) return given.dims() == shape ? given : given.reshaped(shape);
  throw Error("it has both weights and its input " + std::to_string(input),
              "give it empty weights in their place");
}

template <bool kTransposed, class Interface>
Terms lower_filter(Emitter& c, const Interface& layer) {
  const nv::Dims dilation = layer.getDilationNd();
  Geometry geometry(layer, layer.getKernelSizeNd(), &dilation);
  if (kTransposed && geometry.is_same()) {
    for (size_t i = 0; i < geometry.window.size(); ++i) {
      const int64_t total = std::max<int64_t>(geometry.reach(i) - geometry.strides[i], 0);
      geometry.before[i] = (total + (geometry.mode == nv::PaddingMode::kSAME_LOWER ? 1 : 0)) / 2;
      geometry.after[i] = total - geometry.before[i];
    }
    geometry.mode = nv::PaddingMode::kEXPLICIT_ROUND_DOWN;
  }
  return {on_images(c.input(0), geometry.window.size(), [&](const Term& x) {
    const int64_t channels = x.fixed_size(1);
    const int64_t maps = layer.getNbOutputMaps();
    const int64_t groups = layer.getNbGroups();
    if (groups < 1 || channels % groups != 0 || maps % groups != 0) {
      throw Error(std::to_string(groups) + " groups do not divide its " + std::to_string(channels) +
                  " channels and " + std::to_string(maps) + " output maps");
    }
    const Dims shape = kTransposed ? Dims{channels, maps / groups} : Dims{maps, channels / groups};
    const Terms operands = promoted({
        x,
        parameter(c, 1, layer.getKernelWeights(), nv::WeightsRole::kKERNEL,
                  joined(shape, geometry.window)),
        parameter(c, 2, layer.getBiasWeights(), nv::WeightsRole::kBIAS, {maps}),
    });
    Attributes attributes = geometry.attributes(kTransposed ? Dims() : geometry.overhang(x));
    attributes.insert({{"dilations", geometry.dilations}, {"group", groups}});
    return c.emit(kTransposed ? "ConvTranspose" : "Conv", operands, attributes);
  })};
}

Term averaged(const Term& x, Geometry geometry, bool excludes_padding) {
  const Dims extra = geometry.overhang(x);
  if (excludes_padding || extra == Dims(extra.size())) {
    Attributes attributes = geometry.attributes(extra);
    attributes["count_include_pad"] = int64_t{!excludes_padding};
    return x.apply("AveragePool", attributes);
  }
  // The padding counts, but what a last window hangs over does not.
  const Term pads =
      x.emitter().integers(joined(joined({0, 0}, geometry.before), joined({0, 0}, geometry.after)));
  geometry.before = geometry.after = Dims(extra.size());
  return x.with("Pad", pads).apply("AveragePool", geometry.attributes(extra));
}

// Caffe drops a last window that starts in the padding.
Term without_empty_windows(Term y, const Term& x, const Geometry& geometry) {
  for (size_t i = 0; geometry.is_caffes() && i < geometry.window.size(); ++i) {
    const auto axis = static_cast<int64_t>(2 + i);
    const int64_t count = y.fixed_size(axis);
    if ((count - 1) * geometry.strides[i] >= x.fixed_size(axis) + geometry.before[i])
      y = y.sliced(axis, y.emitter().integer(0), y.emitter().integer(count - 1));
  }
  return y;
}

Terms lower_pooling(Emitter& c, const nv::IPoolingLayer& layer) {
  const Geometry geometry(layer, layer.getWindowSizeNd());
  const nv::PoolingType type = layer.getPoolingType();
  require_up_to(type, nv::PoolingType::kMAX_AVERAGE_BLEND);
  return {on_images(c.input(0), geometry.window.size(), [&](const Term& x) {
    const auto largest = [&] {
      return x.apply("MaxPool", geometry.attributes(geometry.overhang(x)));
    };
    const auto mean = [&] { return averaged(x, geometry, layer.getAverageCountExcludesPadding()); };
    const double blend = layer.getBlendFactor();
    const Term y = type == nv::PoolingType::kMAX       ? largest()
                   : type == nv::PoolingType::kAVERAGE ? mean()
                                                       : largest() * (1 - blend) + mean() * blend;
    return without_empty_windows(y, x, geometry);
  })};
}

nv::Dims filled_like(nv::Dims window, int64_t value) {
  std::ranges::fill(window.d, value);
  return window;
}

void set_up_window(nv::IWindowLayer& layer, const nv::Dims& window) {
  layer.setStrideNd(filled_like(window, 1));
  layer.setPaddingNd(filled_like(window, 0));
}

auto filter_of(int64_t maps, const nv::Dims& window, nv::Weights kernel, nv::Weights bias) {
  return [=](nv::IFilterLayer& layer) {
    set_up_window(layer, window);
    layer.setNbOutputMaps(maps);
    layer.setKernelSizeNd(window);
    layer.setDilationNd(filled_like(window, 1));
    layer.setKernelWeights(kernel);
    layer.setBiasWeights(bias);
  };
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

IConvolutionLayer* INetworkDefinition::addConvolutionNd(ITensor& input, int64_t outputMaps,
                                                        const Dims& window, Weights kernel,
                                                        Weights bias) noexcept {
  return add_layer<lower_filter<false, IConvolutionLayer>>(
      *this, {LayerType::kCONVOLUTION, "Convolution", 3}, {&input},
      filter_of(outputMaps, window, kernel, bias));
}

IDeconvolutionLayer* INetworkDefinition::addDeconvolutionNd(ITensor& input, int64_t outputMaps,
                                                            Dims window, Weights kernel,
                                                            Weights bias) noexcept {
  return add_layer<lower_filter<true, IDeconvolutionLayer>>(
      *this, {LayerType::kDECONVOLUTION, "Deconvolution", 3}, {&input},
      filter_of(outputMaps, window, kernel, bias));
}

IPoolingLayer* INetworkDefinition::addPoolingNd(ITensor& input, PoolingType type,
                                                const Dims& window) noexcept {
  return add_layer<lower_pooling>(*this, {LayerType::kPOOLING, "Pooling"}, {&input},
                                  [&](auto& layer) {
                                    set_up_window(layer, window);
                                    layer.setPoolingType(type);
                                    layer.setWindowSizeNd(window);
                                  });
}

}  // namespace nvinfer1
