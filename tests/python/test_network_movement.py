"""TensorRT's layers that move or make elements, against their documented meanings."""

import itertools

import numpy as np
import pytest

import burnish
import burnish.tensorrt as trt
from hand_made import Net, changed, normal, with_inputs

OPEN_AXES = pytest.mark.parametrize("open_axes", [(), (0, 1, 2)], ids=["fixed", "open"])


@OPEN_AXES
def test_shuffle(planned_device, open_axes):
    net, x = Net(), normal(2, 3, 4)
    given = net.input(x, open_axes)
    sizes = net.add_gather(net.add_shape(given).get_output(0), net.constant([2, 0, 1], np.int32), 0)
    empty = changed(net.add_shuffle(net.input(x[:, :0])), zero_is_placeholder=False)
    net.check(
        planned_device,
        (net.add_shuffle(given), x),
        (
            changed(
                net.add_shuffle(given),
                first_transpose=(1, 2, 0),
                reshape_dims=(0, -1),
                second_transpose=trt.Permutation([1, 0]),
            ),
            x.transpose(1, 2, 0).reshape(3, 8).T,
        ),
        (with_inputs(net.add_shuffle(given), {1: sizes.get_output(0)}), x.reshape(4, 2, 3)),
        (changed(empty, reshape_dims=(0, 5)), np.zeros((0, 5))),
        (net.add_shape(given), np.int64(x.shape)),
        (net.add_unsqueeze(given, net.constant([0, -1])), x[None, ..., None]),
        (net.add_squeeze(net.input(x[:1, :, :1]), net.constant([-1], np.int32)), x[:1, :, 0]),
        (net.add_concatenation([given, given]), np.concatenate([x, x])),
        (
            changed(net.add_concatenation([given, net.input(x[..., :1])]), axis=2),
            x[..., [0, 1, 2, 3, 0]],
        ),
    )


def sampled(x, start, size, stride, mode, fill=0):
    for axis, (first, count, step) in enumerate(zip(start, size, stride, strict=True)):
        at, length = first + step * np.arange(count), x.shape[axis]
        margin = [(40, 40) if each == axis else (0, 0) for each in range(x.ndim)]
        how = {"WRAP": "wrap", "CLAMP": "edge", "REFLECT": "reflect"}.get(mode.name)
        wide = np.pad(x, margin, how) if how else np.pad(x, margin, constant_values=fill)
        assert mode != trt.SampleMode.STRICT_BOUNDS or ((at >= 0) & (at < length)).all()
        x = wide.take(at + 40, axis)
    return x


@pytest.mark.parametrize("given_as", ["settings", "constants", "inputs"])
@pytest.mark.parametrize("mode", list(trt.SampleMode))
def test_slice(planned_device, mode, given_as):
    net, x = Net(), normal(3, 5, 1)
    given, cases = net.input(x, [1] if given_as == "constants" else []), []
    stretches = [((1, 4, 0), (2, 3, 4), (1, -2, 0)), ((2, 1, 0), (3, 2, 1), (-1, 3, 1))]
    stretches.append(((0, 9, 0), (1, 0, 1), (1, -2, 1)))
    if mode != trt.SampleMode.STRICT_BOUNDS:
        stretches += [((-2, -1, -3), (9, 4, 2), (1, 1, 1)), ((4, -7, 0), (5, 8, 3), (-2, 3, 1))]
        stretches.append(((-5, 0, 0), (2, 5, 1), (1, 1, 1)))
    for stretch in stretches:
        layer = changed(net.add_slice(given, *stretch), mode=mode)
        if given_as != "settings":
            make = net.constant if given_as == "constants" else net.input
            changed(layer, start=(0,), shape=(0,), stride=(0,))
            with_inputs(layer, {i + 1: make(np.int32(each)) for i, each in enumerate(stretch)})
            if mode == trt.SampleMode.FILL:
                layer.set_input(4, make(np.float32(7)))
        cases.append((layer, sampled(x, *stretch, mode, 0 if given_as == "settings" else 7)))
    net.check(planned_device, *cases, exact_shapes=given_as != "inputs")


def test_slice_of_some_axes_and_of_a_shape(planned_device):
    net, x = Net(), normal(2, 3, 6)
    given = net.input(x, [0, 2])
    last = net.add_slice(net.add_shape(given).get_output(0), (2,), (1,), (1,)).get_output(0)
    half = net.combine("FLOOR_DIV", last, net.constant([2]))
    upper = with_inputs(
        net.add_slice(given, (), (), (1,)), {1: half, 2: half, 5: net.constant([-1])}
    )
    some = changed(net.add_slice(given, (1,), (2,), (1,)), axes=(1,))
    assert (upper.get_output(0).shape, some.get_output(0).shape) == ((-1, 3, -1), (-1, 2, -1))
    net.check(planned_device, (upper, x[..., 3:]), (some, x[:, 1:]))


def test_a_strict_slice_never_reads_outside(planned_device):
    net = Net()
    net.check_refused(net.add_slice(net.input(normal(4)), (2,), (3,), (1,)), "reaches outside")
    for stride, is_input in itertools.product([1, -1], [False, True]):
        net = Net()
        layer = net.add_slice(net.input(normal(4)), (0,), (2,), (stride,))
        layer.set_input(1, net.input(np.int32([1])))
        if is_input:
            layer.set_input(3, net.input(np.int32([stride])))
        engine = net.check(planned_device, (layer, normal(4)[[1, 1 + stride]]))
        for start in -3, 7, 3 if stride == 1 else 0:
            with pytest.raises(burnish.Error):
                engine.run({**net.feed, "x1": np.int32([start])})


@OPEN_AXES
def test_gather(planned_device, open_axes):
    net, x = Net(), normal(2, 3, 4)
    given, mode = net.input(x, open_axes), trt.GatherMode
    places, zeros = np.int32([[0, 9, 3], [2, 1, -9]]), np.pad(x, [(0, 0), (0, 7), (0, 6)])
    inside = np.where(places < 0, 9, places)
    each = np.stack([zeros[n][:3, inside[n]] for n in range(2)])
    tuples = np.int64([[[1, 2], [5, 0]], [[0, 3], [2, 2]]])
    net.check(
        planned_device,
        (net.add_gather(given, net.input(places), 2), zeros[:, :3, inside]),
        (net.add_gather(given, net.constant(-1, np.int32), 1), x[:, -1]),
        (changed(net.add_gather(given, net.input(places), 2), num_elementwise_dims=1), each),
        (
            changed(net.add_gather(given, net.input(places[:1]), 1), num_elementwise_dims=1),
            zeros[:, inside[0], :4],
        ),
        (
            changed(net.add_gather_v2(given, net.input(places[..., None]), mode.ELEMENT), axis=2),
            np.take_along_axis(zeros[:, :3], inside[..., None], 2),
        ),
        (
            net.add_gather_v2(given, net.input(np.int32([[1, 2], [0, 7]])), mode.ND),
            zeros[[1, 0], [2, 7], :4],
        ),
        (
            changed(net.add_gather_v2(given, net.input(tuples), mode.ND), num_elementwise_dims=1),
            zeros[[[0], [1]], tuples[..., 0], tuples[..., 1]],
        ),
    )


def test_scatter_one_hot_and_reverse_sequence(planned_device):
    net, x = Net(), normal(3, 4, 2)
    given, places = net.input(x), np.int32([[[3, 0]], [[1, 1]], [[2, 0]]])
    by_element, by_row, turned = x.copy(), x.copy(), x.copy()
    np.put_along_axis(by_element, places, -x[:, :1], 1)
    by_row[[2, 0]] = x[:2] * 2
    turned[:, :3, 0], turned[:, :2, 1] = x[:, 2::-1, 0], x[:, 1::-1, 1]
    element, nd = trt.ScatterMode
    hot = net.add_one_hot(
        net.input(places[:, 0]), net.constant([-1, 5], np.float32), net.constant(4, np.int32), 1
    )
    reverse = net.add_reverse_sequence(given, net.input(np.int32([3, 2])))
    net.check(
        planned_device,
        (
            changed(
                net.add_scatter(given, net.input(places), net.input(-x[:, :1]), element), axis=1
            ),
            by_element,
        ),
        (net.add_scatter(given, net.input(np.int32([[2], [0]])), net.input(x[:2] * 2), nd), by_row),
        (hot, np.where(places == np.arange(4)[:, None], 5.0, -1)),
        (changed(reverse, batch_axis=2, sequence_axis=1), turned),
    )


def test_top_k_and_non_zero(planned_device):
    net, x = Net(), normal(3, 5)
    given, (largest, smallest) = net.input(x), trt.TopKOperation
    by_input = with_inputs(
        net.add_topk(given, smallest, 1, 1, trt.int64), {1: net.input(np.int32(2))}
    )
    assert by_input.k == -1
    net.check(
        planned_device,
        (
            net.add_topk(given, largest, 2, 0b10),
            -np.sort(-x)[:, :2],
            np.int32(np.argsort(-x)[:, :2]),
        ),
        (by_input, np.sort(x, 0)[:2], np.argsort(x, 0)[:2]),
        (net.add_non_zero(net.input(x > 0)), np.int32(np.nonzero(x > 0))),
        exact_shapes=False,
    )


def test_fill(planned_device):
    net, line = Net(), trt.FillOperation.LINSPACE
    shape = net.add_shape(net.input(normal(3, 4), [0])).get_output(0)
    table = {0: shape, 1: net.constant(1, np.int32), 2: net.input(np.int32([100, 10]))}
    large = changed(net.add_fill((3,), line, trt.int64), alpha=2**60 + 1, beta=-2)
    assert (large.alpha, large.is_alpha_beta_int64()) == (2**60 + 1, True)
    net.check(
        planned_device,
        (net.add_fill((4,), line), np.float32([0, 1, 2, 3])),
        (changed(net.add_fill((3,), line), alpha=0.5, beta=2), np.float32([0.5, 2.5, 4.5])),
        (large, 2**60 + 1 - 2 * np.arange(3)),
        (
            with_inputs(net.add_fill((), line), table),
            np.int32(1 + 100 * np.arange(3)[:, None] + 10 * np.arange(4)),
        ),
    )


def test_random_fill(planned_device):
    net = Net()
    for kind in "RANDOM_UNIFORM", "RANDOM_NORMAL":
        net.mark(changed(net.add_fill((100, 200), trt.FillOperation[kind]), alpha=3.0, beta=5.0))
    uniform, bell = net.build(planned_device).run({}).values()
    assert 3 <= uniform.min() < 3.01 < 4.99 < uniform.max() <= 5
    np.testing.assert_allclose([uniform.mean(), bell.mean(), bell.std()], [4, 3, 5], atol=0.25)


def test_assertion(planned_device):
    def with_assertion(open_axes):
        net = Net()
        given = net.input(normal(2, 3), open_axes)
        fits = net.combine("LESS", net.add_shape(given).get_output(0), net.constant([limit, 9]))
        net.add_assertion(fits, "the batch is small")
        return net, net.add_identity(given)

    limit = 3
    net, layer = with_assertion([0])
    engine = net.check(planned_device, (layer, normal(2, 3)))
    with pytest.raises(burnish.Error, match="the batch is small"):
        engine.run({"x0": normal(3, 3)})

    limit = 2
    net, layer = with_assertion([])
    net.mark(layer)
    assert net.builder.build_serialized_network(net.network, net.config) is None
    assert "the batch is small" in net.log.errors
