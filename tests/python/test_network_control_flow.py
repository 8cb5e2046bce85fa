"""TensorRT's loops and conditionals."""

import numpy as np
import pytest

import burnish
import burnish.tensorrt as trt
from hand_made import Net, normal, with_inputs

LAST, ALL, REVERSED = trt.LoopOutput
COUNT, WHILE = trt.TripLimit


def running_sum(net, loop, items, start):
    """The recurrence's output, and the sum with this turn's item."""
    total = loop.add_recurrence(start)
    grown = net.combine("SUM", total.get_output(0), items)
    total.set_input(1, grown)
    return total.get_output(0), grown


@pytest.mark.parametrize("open_axes", [(), (0, 1)], ids=["fixed", "open"])
def test_a_counted_loop(flow_device, open_axes):
    net, x = Net(), normal(3, 4)
    given, loop = net.input(x, open_axes), net.add_loop()
    count = net.add_gather(net.add_shape(given).get_output(0), net.constant(1), 0).get_output(0)
    loop.add_trip_limit(count, COUNT)
    column = loop.add_iterator(given, 1).get_output(0)
    assert column.shape == ((-1,) if open_axes else (3,))
    total, grown = running_sum(net, loop, column, net.input(np.zeros(3, np.float32), open_axes))
    backwards = loop.add_iterator(given, 1, reverse=True).get_output(0)
    net.check(
        flow_device,
        (loop.add_loop_output(total, LAST), x.sum(1)),
        (with_inputs(loop.add_loop_output(grown, ALL, 1), {1: count}), x.cumsum(1)),
        (with_inputs(loop.add_loop_output(total, REVERSED), {1: count}), (x.cumsum(1) - x).T[::-1]),
        (with_inputs(loop.add_loop_output(backwards, ALL), {1: count}), x.T[::-1]),
    )


@pytest.mark.parametrize(
    ("start", "most", "seen"), [(1, None, [1, 3, 9]), (1, 2, [1, 3]), (50, 9, [])]
)
def test_a_loop_tests_its_condition_before_each_turn(flow_device, start, most, seen):
    net = Net()
    loop = net.add_loop()
    value = loop.add_recurrence(net.input(np.int32(start)))
    now = value.get_output(0)
    value.set_input(1, net.combine("PROD", now, net.constant(3, np.int32)))
    loop.add_trip_limit(net.combine("LESS", now, net.constant(20, np.int32)), WHILE)
    if most is not None:
        loop.add_trip_limit(net.input(np.int32(most)), COUNT)
    history = with_inputs(loop.add_loop_output(now, ALL), {1: net.constant(4, np.int32)})
    net.check(
        flow_device,
        (loop.add_loop_output(now, LAST), np.int32(start * 3 ** len(seen))),
        (history, np.int32((seen + [0] * 4)[:4])),
    )


@pytest.mark.parametrize("flag", [True, False])
def test_a_conditional_runs_only_its_branch(flow_device, flag):
    net, x = Net(), normal(2, 3)
    given, conditional = net.input(x, [0]), net.add_if_conditional()
    conditional.set_condition(net.input(flag))
    inner = conditional.add_input(given).get_output(0)
    # The slice fails unless it is passed by.
    rows = conditional.add_input(net.input(np.int32([1 if flag else 7, 3]))).get_output(0)
    part = with_inputs(net.add_slice(inner, (0, 0), (), (1, 1)), {2: rows}).get_output(0)
    doubled = net.combine("SUM", inner, given)
    net.check(
        flow_device,
        (conditional.add_output(part, doubled), x[:1] if flag else 2 * x),
        (conditional.add_output(doubled, given), 2 * x if flag else x),
    )


def test_loops_and_conditionals_nest(flow_device):
    net, x = Net(), normal(3, 4)
    outer, inner, conditional = net.add_loop(), net.add_loop(), net.add_if_conditional()
    zero = net.constant(0, np.float32)
    outer.add_trip_limit(net.constant(3), COUNT)
    inner.add_trip_limit(net.constant(4), COUNT)
    item = inner.add_iterator(outer.add_iterator(net.input(x)).get_output(0)).get_output(0)
    conditional.set_condition(net.combine("GREATER", item, zero))
    let_in = conditional.add_input(item).get_output(0)
    term = conditional.add_output(net.combine("PROD", let_in, let_in), let_in).get_output(0)
    row_total, _ = running_sum(net, inner, term, zero)
    total, _ = running_sum(net, outer, inner.add_loop_output(row_total, LAST).get_output(0), zero)
    net.check(flow_device, (outer.add_loop_output(total, LAST), np.where(x > 0, x * x, x).sum()))


def test_a_change_within_a_loop_reaches_its_outputs():
    net = Net()
    loop, count = net.add_loop(), net.constant(2)
    loop.add_trip_limit(count, COUNT)
    shuffle = net.add_shuffle(loop.add_iterator(net.input(normal(2, 6))).get_output(0))
    rows = with_inputs(loop.add_loop_output(shuffle.get_output(0), ALL), {1: count}).get_output(0)
    assert rows.shape == (2, 6)
    shuffle.reshape_dims = (3, 2)
    assert rows.shape == (2, 3, 2)


def test_unfinished_loops_are_refused():
    net = Net()
    loop = net.add_loop()
    value = loop.add_recurrence(net.input(normal(2)))
    last = loop.add_loop_output(value.get_output(0), LAST)
    net.check_refused(last, "has no trip limit")
    loop.add_trip_limit(net.constant(2), COUNT)
    net.check_refused(last, "lacks its input 1")
    with pytest.raises(burnish.Error, match="already has a trip limit"):
        loop.add_trip_limit(net.constant(2), COUNT)
    value.set_input(1, value.get_output(0))
    net.mark(value)
    assert net.builder.build_serialized_network(net.network, net.config) is None
    assert "used outside" in net.log.errors
