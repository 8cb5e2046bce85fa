"""TensorRT's layers for images, against their documented formulas."""

import itertools
import math

import numpy as np
import pytest

import burnish.tensorrt as trt
from hand_made import NO_WEIGHTS, Net, changed, normal, with_inputs

Padding = trt.PaddingMode
MODES = [
    Padding.EXPLICIT_ROUND_DOWN,
    Padding.EXPLICIT_ROUND_UP,
    Padding.SAME_UPPER,
    Padding.SAME_LOWER,
]
OPEN_AXES = pytest.mark.parametrize("open_axes", [(), (0, 2, 3)], ids=["fixed", "open"])


def split_padding(mode, total):
    return total // 2 if mode == Padding.SAME_UPPER else total - total // 2


def windows(x, mode, window, stride, before, after, dilation=(1, 1)):
    """[..., rows, columns, taps, taps]. Padding is NaN, and what lies beyond it is infinite."""
    places = []
    for size, *axis in zip(x.shape[-2:], window, stride, before, after, dilation, strict=True):
        taps, step, first, last, gap = axis
        reach = gap * (taps - 1) + 1
        if mode in (Padding.SAME_UPPER, Padding.SAME_LOWER):
            total = max((size - 1) // step * step + reach - size, 0)
            first, last = split_padding(mode, total), total - split_padding(mode, total)
        rounded = math.ceil if mode == Padding.EXPLICIT_ROUND_UP else math.floor
        count = rounded((size + first + last - reach) / step) + 1
        at = np.arange(count)[:, None] * step + np.arange(taps) * gap - first
        places.append(np.where(at >= size + last, -1, np.where((at < 0) | (at >= size), -2, at)))
    border = [(0, 0)] * (x.ndim - 2) + [(0, 1)] * 2
    x = np.pad(np.pad(x, border, constant_values=np.nan), border, constant_values=np.inf)
    return x[..., places[0][:, None, :, None], places[1][None, :, None, :]]


def convolved(patches, kernel, groups=1):
    patches = np.nan_to_num(patches, posinf=0)
    parts = zip(np.split(patches, groups, -5), np.split(kernel, groups), strict=True)
    return np.concatenate([np.einsum("...chwrs,kcrs->...khw", *part) for part in parts], -3)


@OPEN_AXES
def test_convolution(planned_device, open_axes):
    net, x, kernel, bias = Net(), normal(2, 4, 8, 7), normal(6, 2, 3, 2), normal(6)
    given, cases = net.input(x, open_axes), []
    for mode in MODES:
        dilation = (1, 2) if mode.name.startswith("EXPLICIT") else (1, 1)
        layer = net.add_convolution_nd(given, 6, (3, 2), kernel, bias)
        changed(layer, stride_nd=(2, 3), pre_padding=(1, 0), post_padding=(1, 1), num_groups=2)
        changed(layer, padding_mode=mode, dilation_nd=dilation)
        patches = windows(x, mode, (3, 2), (2, 3), (1, 0), (1, 1), dilation)
        cases.append((layer, convolved(patches, kernel, 2) + bias[:, None, None]))
    net.check(planned_device, *cases)


def test_convolution_of_tensors_volumes_and_extra_axes(planned_device):
    net, x, kernel, bias = Net(), normal(2, 3, 2, 4, 5), normal(4, 2, 3, 3), normal(4)
    given = net.input(x, [0])
    by_inputs = with_inputs(
        changed(net.add_convolution_nd(given, 4, (3, 3), NO_WEIGHTS), padding_nd=(1, 1)),
        {1: net.input(kernel), 2: net.constant(bias)},
    )
    patches = windows(x, MODES[0], (3, 3), (1, 1), (1, 1), (1, 1))
    cube = normal(5, 3, 2, 1, 1).astype(np.float16)
    net.check(
        planned_device,
        (by_inputs, convolved(patches, kernel) + bias[:, None, None]),
        (
            net.add_convolution_nd(given, 5, (2, 1, 1), cube),
            np.einsum("ncdhw,kcd->nkhw", x, cube[..., 0, 0])[:, :, None],
        ),
    )


@pytest.mark.usefixtures("simulated_gpu")
def test_scale_layers_fold_so_that_a_projection_joins_its_block():
    net, x = Net(), normal(1, 8, 4, 4)
    given, terms, want = net.input(x), [], 0
    for kernel, scale in (normal(16, 8), normal(16)), (normal(8, 16).reshape(16, 8), -normal(16)):
        product = net.add_convolution_nd(given, 16, (1, 1), kernel).get_output(0)
        weights = scale + 1, scale, np.ones_like(scale)
        terms.append(net.add_scale(product, trt.ScaleMode.CHANNEL, *weights).get_output(0))
        want += (np.einsum("nchw,kc->nkhw", x, kernel) + 1) * scale[:, None, None] + 1
    engine = net.check("cpu", (net.combine("SUM", *terms), want))
    first, second = (net.get_layer(i).name for i in (1, 3))
    assert f"{first} + {second}" in engine.layers[-1].name


@OPEN_AXES
def test_deconvolution(planned_device, open_axes):
    net, x, kernel, bias = Net(), normal(2, 4, 3, 4), normal(4, 3, 3, 2), normal(6)
    full = np.zeros((2, 6, 2 * 2 + 3, 3 * 3 + 2)) + bias[:, None, None]
    for channel, r, s in itertools.product(range(4), range(3), range(2)):
        maps = slice(channel // 2 * 3, channel // 2 * 3 + 3)
        spread = x[:, channel, None] * kernel[channel, :, r, s, None, None]
        full[:, maps, r : r + 5 : 2, s : s + 10 : 3] += spread
    given = net.input(x, open_axes)
    kept = [full[:, :, 1:, :-2], full[:, :, 1:, :-2], full[:, :, :-1], full[:, :, 1:]]
    settings = {"stride_nd": (2, 3), "pre_padding": (1, 0), "post_padding": (0, 2), "num_groups": 2}
    layers = [net.add_deconvolution_nd(given, 6, (3, 2), kernel, bias) for _ in MODES]
    for layer, mode in zip(layers, MODES, strict=True):
        changed(layer, padding_mode=mode, **settings)
    net.check(planned_device, *zip(layers, kept, strict=True))


@OPEN_AXES
@pytest.mark.parametrize("excludes", [True, False])
def test_pooling(planned_device, open_axes, excludes):
    net, x = Net(), normal(2, 3, 8, 7)
    given, cases = net.input(x, open_axes), []
    for mode in MODES:
        taps = windows(x, mode, (3, 3), (2, 2), (1, 1), (1, 0))
        real = np.isfinite(taps)
        counted = real if excludes else ~np.isinf(taps)
        largest = np.where(real, taps, -np.inf).max((-2, -1))
        mean = np.where(real, taps, 0).sum((-2, -1)) / counted.sum((-2, -1))
        for kind, want in zip(
            trt.PoolingType, [largest, mean, 0.75 * largest + 0.25 * mean], strict=True
        ):
            layer = changed(net.add_pooling_nd(given, kind, (3, 3)), padding_mode=mode)
            changed(layer, stride_nd=(2, 2), pre_padding=(1, 1), post_padding=(1, 0))
            changed(layer, average_count_excludes_padding=excludes, blend_factor=0.25)
            cases.append((layer, want))
    net.check(planned_device, *cases)


def test_rounding_up_keeps_a_window_that_starts_in_the_padding(planned_device):
    net, x = Net(), normal(1, 1, 3, 3)
    layer = net.add_pooling_nd(net.input(x), trt.PoolingType.AVERAGE, (2, 2))
    changed(layer, stride_nd=(2, 2), padding_nd=(1, 1), padding_mode=Padding.EXPLICIT_ROUND_UP)
    layer.average_count_excludes_padding = False
    want = np.pad(x[0, 0], (1, 2)).reshape(3, 2, 3, 2).mean((1, 3))
    net.check(planned_device, (layer, want[None, None]))


def test_padding_and_lrn(planned_device):
    net, x = Net(), normal(2, 5, 4, 4)
    given = net.input(x, [0])
    squares = np.pad(x * x, [(0, 0), (1, 1), (0, 0), (0, 0)])
    sums = sum(squares[:, i : i + 5] for i in range(3))
    net.check(
        planned_device,
        (
            net.add_padding_nd(given, (1, -1), (0, 2)),
            np.pad(x[..., 1:], [(0, 0), (0, 0), (1, 0), (0, 2)]),
        ),
        (net.add_lrn(given, 3, 0.6, 0.75, 2), x / (2 + 0.6 / 3 * sums) ** 0.75),
    )


def resized(x, axis, size, layer):
    length, at = x.shape[axis], np.arange(size)
    source = {
        "ALIGN_CORNERS": at * (length - 1) / max(size - 1, 1),
        "ASYMMETRIC": at * length / size,
        "HALF_PIXEL": (at + 0.5) * length / size - 0.5,
    }[layer.coordinate_transformation.name]
    if size == 1 and layer.selector_for_single_pixel == trt.ResizeSelector.UPPER:
        source = at * 0.0
    taps = np.floor(source)[:, None] + np.arange(-1, 3)
    gap, a = np.abs(taps - source[:, None]), layer.cubic_coeff
    if layer.resize_mode == trt.InterpolationMode.NEAREST:
        rounded = {
            "HALF_UP": np.floor(source + 0.5),
            "HALF_DOWN": np.ceil(source - 0.5),
            "FLOOR": np.floor(source),
            "CEIL": np.ceil(source),
        }[layer.nearest_rounding.name]
        weights = 1.0 * (taps == rounded[:, None])
    elif layer.resize_mode == trt.InterpolationMode.LINEAR:
        weights = np.maximum(1 - gap, 0)
    else:
        near, far = ((a + 2) * gap - a - 3) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4)
        weights = np.where(gap <= 1, near, far)
        if layer.exclude_outside:
            weights *= (taps >= 0) & (taps < length)
            weights /= weights.sum(1, keepdims=True)
    picked = np.moveaxis(x, axis, -1)[..., taps.clip(0, length - 1).astype(int)]
    return np.moveaxis((picked * weights).sum(-1), -1, axis)


@pytest.mark.parametrize("transformation", list(trt.ResizeCoordinateTransformation))
def test_resize(planned_device, transformation):
    net, x = Net(), normal(1, 2, 5, 4)
    given, cases = net.input(x, [2]), []
    linear, cubic = trt.InterpolationMode.LINEAR, trt.InterpolationMode.CUBIC
    for size, settings in [
        *(((9, 8), {"nearest_rounding": each}) for each in trt.ResizeRoundMode),
        ((10, 12), {"scales": [1, 1, 2, 3]}),
        ((7, 2), {"scales": [1, 1, 1.5, 0.6], "resize_mode": linear}),
        ((1, 7), {"resize_mode": linear}),
        ((1, 7), {"resize_mode": linear, "selector_for_single_pixel": trt.ResizeSelector.UPPER}),
        ((8, 7), {"resize_mode": cubic}),
        ((8, 7), {"resize_mode": cubic, "cubic_coeff": -0.5, "exclude_outside": 1}),
    ]:
        layer = changed(net.add_resize(given), shape=(1, 2, *size), **settings)
        layer.coordinate_transformation = transformation
        cases.append((layer, resized(resized(x, 2, size[0], layer), 3, size[1], layer)))
    layer = with_inputs(net.add_resize(given), {1: net.input(np.int32([1, 2, 10, 4]))})
    net.check(planned_device, *cases, (layer, x.repeat(2, 2)))


@pytest.mark.parametrize("aligns", [False, True])
def test_grid_sample(planned_device, aligns):
    net, x, grid = Net(), normal(1, 2, 4, 5), normal(1, 3, 6, 2)

    def shares(at, length, mode):
        at = (at + 1) / 2 * (length - 1) if aligns else ((at + 1) * length - 1) / 2
        if mode == trt.SampleMode.REFLECT:
            low, span = (0, length - 1) if aligns else (-0.5, length)
            at = low + span - np.abs((at - low) % (2 * span) - span)
        if mode != trt.SampleMode.FILL:
            at = at.clip(0, length - 1)
        return np.maximum(1 - np.abs(at[..., None] - np.arange(length)), 0)

    inputs, cases = (net.input(x), net.input(grid)), []
    for mode in trt.SampleMode.FILL, trt.SampleMode.CLAMP, trt.SampleMode.REFLECT:
        layer = changed(net.add_grid_sample(*inputs), sample_mode=mode, align_corners=aligns)
        rows, columns = shares(grid[..., 1], 4, mode), shares(grid[..., 0], 5, mode)
        cases.append((layer, np.einsum("nchw,nijh,nijw->ncij", x, rows, columns)))
    net.check(planned_device, *cases)


def overlap(a, b):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


@pytest.mark.parametrize("for_each_class", [False, True])
def test_nms(planned_device, rng, for_each_class):
    centres = rng.uniform(1, 2, (2, 12, 3 if for_each_class else 1, 4)).astype(np.float32)
    corners = np.concatenate(
        [centres[..., :2] + sign * centres[..., 2:] / 2 for sign in (-1, 1)], -1
    )
    scores = rng.uniform(-0.2, 1, (2, 12, 3)).astype(np.float32)

    def kept(limit, most, threshold, least):
        rows = []
        for image in range(2):
            boxes = np.broadcast_to(corners[image], (12, 3, 4))
            for place in np.argsort(-scores[image], axis=None)[:limit]:
                box, kind = divmod(place, 3)
                rivals = [boxes[row[2], kind] for row in rows if row[:2] == (image, kind)]
                is_clear = all(overlap(boxes[box, kind], each) <= threshold for each in rivals)
                if scores[image, box, kind] > least and len(rivals) < most and is_clear:
                    rows.append((image, kind, box))
        return np.int32(rows), np.int32(len(rows))

    net = Net()
    given = [net.input(each if for_each_class else each[:, :, 0]) for each in (corners, centres)]
    rest = net.input(scores), net.constant(3, np.int32)
    limited = changed(net.add_nms(given[1], *rest), topk_box_limit=9)
    limited.bounding_box_format = trt.BoundingBoxFormat.CENTER_SIZES
    with_inputs(limited, {3: net.constant(0.4, np.float32), 4: net.input(np.float32(0.3))})
    net.check(
        planned_device,
        (net.add_nms(given[0], *rest), *kept(5000, 3, 0, 0)),
        (limited, *kept(9, 3, 0.4, 0.3)),
        exact_shapes=False,
    )
