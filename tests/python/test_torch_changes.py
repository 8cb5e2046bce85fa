"""What a trace takes for granted, and how PyTorch's routes notice when it no longer holds."""

import numpy as np
import pytest

import burnish
from torch_support import assert_same, route, torch, where, work  # noqa: F401

nn = torch.nn
# The fixtures are imported.
# ruff: noqa: F811

WRITES = {
    "in place": lambda w, _: w.add_(1),
    "through a view": lambda w, _: w.data[0].zero_(),
    "through NumPy": lambda w, _: w.cpu().numpy() if w.is_cpu else w.data_ptr(),
    "other data": lambda w, other: setattr(w, "data", other),
    "transposed": lambda w, _: setattr(w, "data", w.data.mT),
    "another type": lambda w, _: setattr(w, "data", w.data.view(torch.bfloat16)),
    "swapped": torch.utils.swap_tensors,
}


@pytest.mark.parametrize("rank", [2, 6])
@pytest.mark.parametrize("write", WRITES)
def test_a_watch_notices(write, rank, where):
    from burnish.torch import _weights

    assert _weights.headers_tell_all()
    weight, other = (torch.randn([2] * rank, device=where).half() for _ in range(2))
    assert _weights.snapshot(weight)
    assert _weights.snapshot(other)
    watch = _weights.Watch([weight])
    for _ in range(2):
        assert watch.is_undisturbed([weight])
        weight.data = weight.data
        assert watch.is_undisturbed([weight])
    assert not watch.is_undisturbed([other])
    WRITES[write](weight, other)
    assert not watch.is_undisturbed([weight])


@pytest.mark.parametrize("by_versions", [True, False])
def test_contents_are_watched(by_versions, monkeypatch):
    from burnish.torch import _contents

    if not by_versions:
        monkeypatch.setattr(_contents, "dicts_have_versions", bool)
    holder = Scaler()
    holder.items = [1]
    contents = _contents.Contents([vars(holder), holder.items])
    # Often enough for Python to specialise the assignment.
    for turn in range(200):
        holder.factor = [2, 3, 2, 2.0][turn % 4]
        assert contents.are_unchanged() == (turn % 2 == 0)
    holder.factor, holder.items = 2, [1]
    assert contents.are_unchanged()
    holder.items.append(2)
    assert not contents.are_unchanged()


class Scaler:
    def __init__(self):
        self.factor = 2

    def __call__(self, x):
        return x * self.factor


class Untidy(nn.Module):
    def __init__(self):
        super().__init__()
        self.unregistered = [nn.Linear(2, 2).eval()]
        self.table = np.float32([1, 2])
        self.scaler = Scaler()
        self.constant = torch.ones(2)
        self.read = torch.tensor(2.0)
        self.sizes = [2]

    def forward(self, x):
        y = self.unregistered[0](x) + torch.tensor(self.table) + self.constant
        y = y * float(self.read)
        return self.scaler(y).view(self.sizes), x.long() * self.scaler.factor


def test_state_outside_parameters_and_buffers_is_followed(work):
    module, x = Untidy().eval(), torch.ones(2)
    compiled = burnish.compile(module, x, fallback=False)
    module.sizes = [2]
    assert_same(compiled(x), module(x))
    assert len(work.builds) == 1
    for change in (
        lambda: module.sizes.append(1),
        lambda: setattr(module.unregistered[0], "bias", nn.Parameter(torch.ones(2))),
        lambda: module.table.fill(5),
        lambda: module.constant.add_(1),
        lambda: module.read.data.add_(1),
        lambda: setattr(module.scaler, "factor", 2.0),
    ):
        change()
        assert_same(compiled(x), module(x))


def test_attributes_that_keep_changing_stop_costing_traces(work, monkeypatch):
    monkeypatch.setattr("burnish.torch._module._MOST_RESTARTS_IN_A_ROW", 2)
    module, x = nn.Sequential(nn.Identity()).eval(), torch.ones(2)
    compiled = burnish.compile(module, x)
    for turn in range(5):
        module.turn = turn
        assert compiled(x) is x
        assert bool(work.messages) == (turn > 1)
    assert "change from call to call" in work.messages[0]


class Remembering(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.weight = step, nn.Parameter(torch.ones(2))
        self.last, self.count, self.history, self.is_new = None, torch.zeros(2), [], True
        self.scaler, self.array = Scaler(), np.zeros(1)

    def forward(self, x):
        return self.step(self, x)


def keep_the_argument(self, x):
    result, self.last = x - (0 if self.last is None else self.last), x
    return result


def count_anew(self, x):
    self.count = self.count + 1
    return x * self.count


def count_in_place(self, x):
    return x * self.count.add_(1)


def count_in_an_object(self, x):
    self.scaler.factor += 1
    return self.scaler(x)


def count_in_an_array(self, x):
    self.array += 1
    return x * self.array[0]


def grow_a_list(self, x):
    self.history.append(0)
    return x * len(self.history)


def clear_a_flag(self, x):
    result, self.is_new = x + self.is_new, False
    return result


def cache_a_weight(self, x):
    if self.last is None:
        self.last = self.weight.exp() + torch.arange(2) * torch.tensor([2, 3])
    return x * self.last


@pytest.mark.parametrize(
    "step",
    [
        keep_the_argument,
        count_anew,
        count_in_place,
        count_in_an_object,
        count_in_an_array,
        grow_a_list,
        clear_a_flag,
    ],
)
def test_a_module_that_remembers_its_calls_is_not_traced_whole(step):
    module = Remembering(step).eval()
    with pytest.raises(burnish.Error, match=r"its own|is mutated"):
        burnish.compile(module, torch.ones(2), fallback=False)
    assert_same(module(torch.ones(2)), Remembering(step)(torch.ones(2)))


def test_a_module_may_cache_what_its_weights_give():
    module, x = Remembering(cache_a_weight).eval(), torch.ones(2)
    assert_same(burnish.compile(module, fallback=False)(x), module(x))


def test_a_hook_on_every_module_runs(work):
    module, x = nn.Sequential(nn.Linear(2, 2)).eval(), torch.ones(2)
    compiled = burnish.compile(module, x)
    with nn.modules.module.register_module_forward_hook(lambda _, __, output: output + 1):
        assert_same(compiled(x), module(x))
    assert "has a hook" in work.messages[0]


class Copying(nn.Module):
    """Which of these write to their argument depends on its layout."""

    def forward(self, x, y):
        return x.contiguous().add_(1) * 2, y.T.contiguous().add_(1) * 2


@pytest.mark.parametrize("transposed", [None, 0, 1])
def test_a_write_to_what_may_be_a_view(route, transposed, work):
    outcomes = []
    for each in route(Copying().eval()), Copying():
        given = [torch.zeros(2, 2).T if i == transposed else torch.zeros(2, 2) for i in range(2)]
        outcomes.append([*each(*given), *given])
    assert_same(*outcomes)
    assert len(work.runs) == (transposed is None)


def test_a_view_that_stands_for_negated_values(route):
    module, x = nn.Linear(1, 2).eval(), torch.tensor([1 + 2j]).conj().imag
    assert_same(route(nn.Sequential(module).eval())(x), module(x))


def test_transforms_go_to_pytorch(work):
    from torch.autograd import forward_ad

    module, x = nn.Linear(2, 2).eval(), torch.ones(2)
    compiled = burnish.compile(module, x)
    assert_same(torch.vmap(compiled)(torch.eye(2)), module(torch.eye(2)))
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(compiled(forward_ad.make_dual(x, x))).tangent
    assert_same(tangent, module.weight @ x)
    assert "forward-mode" in work.messages[0]


def test_a_likeness_holds_only_for_the_same_call():
    from burnish.torch._signature import Likeness

    x, y = torch.ones(2, 2), torch.ones(2, 2)
    likeness = Likeness([x, None, y, "not read"], range(3))
    assert likeness.holds([y, None, x.clone(), 0])
    for other in x, y.T, y[:1], y.double(), y.to("meta"), y.to_sparse(), y._neg_view(), 1:
        assert not likeness.holds([x, None, other, 0])
    assert not likeness.holds([x, False, y, 0])
    assert not likeness.holds([x, None, y])


def test_memory_that_has_moved_is_not_checked():
    from burnish.torch import _weights

    weight = torch.ones(4)
    is_in_place = _weights.watch_places([weight])
    weight.add_(1)
    assert is_in_place()
    weight.untyped_storage().resize_(0)
    assert not is_in_place()
