"""Resizing, sampling and boxes."""

import numpy as np

from .draw import Values, generates, is_float


@generates("Resize Upsample")
def resize(d):
    shape = [1, d.between(1, 2), *d.several(2, 2, 6)]  # ONNX's evaluator is slow.
    blends = ["linear", *["cubic"] * (d.opset >= 11)] if is_float(d.dtype(0)) else []
    mode = d.one_of("nearest", *blends)
    # Exact in f32, so that a position between two pixels is a true tie.
    scales = [d.one_of(1, 1.5, 2, 2.5, 4, *[0.5, 0.75] * (d.op == "Resize")) for _ in range(2)]
    if d.opset < 11:
        return d.node(Values(shape), mode=mode, scales=[1, 1, *scales])
    axes = d.maybe([2, 3]) if d.has("axes") else None
    kept = [] if axes else shape[:2]
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    coordinates += ["tf_crop_and_resize", *["half_pixel_symmetric"] * (d.opset >= 19)]
    name = d.one_of(*coordinates)
    absent = [] if d.opset < 13 else None
    region = [*[0] * len(kept), d.real(-0.2, 0.4), 0.1, *[1] * len(kept), d.real(0.6, 1.2), 0.9]
    by_sizes = name == "tf_crop_and_resize" or d.flag()
    policies = ["stretch", *["not_larger", "not_smaller"] * bool(axes and by_sizes)]
    return d.node(
        Values(shape),
        region if name == "tf_crop_and_resize" else absent,
        absent if by_sizes else [*[1] * len(kept), *scales],
        [*kept, *d.several(2, 2, 12)] if by_sizes else None,
        axes=axes,
        mode=mode,
        coordinate_transformation_mode=name,
        nearest_mode=d.one_of("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        keep_aspect_ratio_policy=d.one_of(*policies),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.flag() if mode == "cubic" else None,
        antialias=d.flag() if mode != "nearest" else None,
        extrapolation_value=d.maybe(1.0),
    )


@generates("GridSample")
def grid_sample(d):
    axes = d.between(1, 3) if d.opset >= 20 else 2
    blends = ["linear", "cubic"] if d.opset >= 20 else ["bilinear", "bicubic"]
    # Only onnxruntime, which has it for two axes, clamps cubic taps as PyTorch does.
    blends = blends if axes == 2 else blends[:1]
    batch = d.between(1, 2)
    d.node(
        Values([batch, d.between(1, 2), *d.several(axes, 2, 5)]),
        Values([batch, *d.several(axes, 1, 3), axes], -1.7, 1.7),
        mode=d.one_of("nearest", *blends * is_float(d.dtype(0))),
        padding_mode=d.one_of("zeros", "border", "reflection"),
        align_corners=d.flag(),
    )


@generates("AffineGrid")
def affine_grid(d):
    axes, batch = d.between(2, 3), d.between(1, 2)
    size = [batch, 3, *d.several(axes, 2, 5)]
    d.node(Values([batch, axes, axes + 1]), size, align_corners=d.flag())


def boxes(d, count):
    corners = d.rng.uniform(-1, 6, (count, 2))
    return np.concatenate([corners, corners + d.rng.uniform(0, 7, (count, 2))], 1)


@generates("RoiAlign")
def roi_align(d):
    batch, count = d.between(1, 2), d.between(1, 4)
    d.node(
        Values([batch, d.between(1, 2), *d.several(2, 2, 9)]),
        boxes(d, count),
        d.several(count, 0, batch - 1),
        mode=d.one_of("avg", "max"),
        coordinate_transformation_mode=d.one_of("half_pixel", "output_half_pixel"),
        output_height=d.between(1, 3),
        output_width=d.between(1, 3),
        sampling_ratio=d.between(0, 3),
        spatial_scale=d.maybe(d.real(0.5, 1.5)),
    )


@generates("MaxRoiPool")
def roi_pool(d):
    batch, count = d.between(1, 2), d.between(1, 4)
    regions = np.column_stack([d.several(count, 0, batch - 1), boxes(d, count)])
    x = Values([batch, d.between(1, 2), *d.several(2, 2, 9)])
    d.node(x, regions, pooled_shape=d.several(2, 1, 3), spatial_scale=d.maybe(d.real(0.5, 1.5)))


@generates("NonMaxSuppression")
def suppression(d):
    batch, classes, count = d.between(1, 2), d.between(1, 3), d.between(1, 30)
    d.node(
        np.abs(boxes(d, batch * count)).reshape(batch, count, 4),
        Values([batch, classes, count], -1, 1),
        d.maybe([d.between(0, 12)]),
        d.maybe([d.real(0, 1)]),
        d.maybe([d.real(-1, 1)]),
        center_point_box=d.flag(),
    )
