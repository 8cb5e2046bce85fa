"""What both of PyTorch's routes promise."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import burnish
from torch_support import assert_same, route, torch, where, work  # noqa: F401

nn = torch.nn
# The fixtures are imported.
# ruff: noqa: F811


def small(where):
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU()).to(where).eval()


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, batch, *others, scale=1.0, mode=None):
        y = self.linear(batch["x"]) * scale + sum(others)
        return {"y": y, "more": (y.argmax(-1) if mode == "pick" else None, len(y), "text")}


def test_importing_burnish_leaves_pytorch_alone():
    check = "import sys, burnish; assert not {'torch', 'onnxruntime'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_nested_arguments_keywords_and_results(route, where, work):
    module = Nested().to(where).eval()
    compiled = route(module, fallback=False)
    x, other = torch.randn(2, 4, 3, device=where).mT[0], torch.randn(4, device=where)
    for keywords in {}, {"scale": 2.0, "mode": "pick"}:
        got, want = (each({"x": x}, other, **keywords) for each in (compiled, module))
        assert got["more"][1:] == (3, "text")
        assert_same([got["y"], got["more"][0]], [want["y"], want["more"][0]])
    assert len(work.runs) == 2


def test_new_sizes_share_an_engine(route, work):
    layer = nn.TransformerEncoderLayer(8, 2, 16).eval()
    compiled = route(layer, fallback=False)
    for size in (2, 5), (3, 7), (4, 9), (2, 40), (9, 2):
        x = torch.randn(*size, 8)
        assert_same(compiled(x), layer(x))
    assert (len(work.builds), len(work.runs)) == (2, 5)


class Branching(nn.Module):
    def forward(self, x):
        return (x + 1 if len(x) > 4 else x * 2).squeeze(0)


def test_a_size_that_takes_another_path_gets_another_engine(route):
    compiled = route(Branching().eval(), fallback=False)
    for rows in 2, 3, 1, 6, 0, 4, 5:
        x = torch.randn(rows, 2)
        assert_same(compiled(x), Branching()(x))


def scale_in_place(module):
    module[0].weight.mul_(2)


def scale_through_data(module):
    module[0].weight.data[1, 2] += 5


def reload(module):
    module.load_state_dict(small(module[0].weight.device).state_dict())


def reload_by_assignment(module):
    module.load_state_dict(small(module[0].weight.device).state_dict(), assign=True)


def train_for_a_step(module):
    module.train()(torch.randn(5, 4, device=module[0].weight.device) + 3)
    module.eval()


def replace_a_layer(module):
    module[2] = nn.Tanh().eval()


def change_an_attribute(module):
    module[1].eps = 2.0


CHANGES = (
    scale_in_place,
    scale_through_data,
    reload,
    reload_by_assignment,
    train_for_a_step,
    replace_a_layer,
    change_an_attribute,
)


def test_changes_are_followed(route, where, work, monkeypatch):
    # Each change is to meet an engine that holds all the weights.
    monkeypatch.setattr("burnish.torch._program._RESTLESS_CALLS", 0)
    module, x = small(where), torch.randn(3, 4, device=where)
    compiled = route(module, fallback=False)
    before = compiled(x)
    for change in CHANGES:
        change(module)
        got = compiled(x)
        assert not torch.allclose(got, before), change
        assert_same(before := got, module(x))
        assert_same(compiled(x), got, 0)
    assert len(work.builds) == 1 + len(CHANGES)
    assert len(work.exports) == 3


def test_a_weight_that_keeps_changing_stops_costing_builds(route, work):
    module, x = small("cpu"), torch.randn(3, 4)
    compiled, other = route(module), route(module)
    choices = [module[0].weight.data, torch.randn(6, 4)]
    for turn in range(8):
        module[0].weight.data = choices[turn % 2]
        module[0].bias.data.add_(0.1)
        assert_same([compiled(x), other(x)], [module(x)] * 2)
    assert len(work.builds) <= 6
    builds = len(work.builds)
    module.load_state_dict(copy.deepcopy(module.state_dict()))
    assert_same(compiled(x), module(x))
    assert len(work.builds) == builds


def test_weights_that_numpy_shares_or_a_file_holds(route, tmp_path, work):
    module, x = small("cpu"), torch.randn(3, 4)
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    module.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    shared = np.zeros(6, np.float32)
    module[0].bias.data = torch.from_numpy(shared)
    compiled = route(module, fallback=False)
    for _ in range(2):
        assert_same(compiled(x), module(x))
        shared += 1
        module[0].weight.data.mul_(2)
    assert len(work.builds) == 2


def test_modules_of_one_class_keep_their_own_weights(route, work):
    modules = [Nested().eval() for _ in range(2)]
    compiled = [route(each, fallback=False) for each in modules]
    batch = {"x": torch.randn(3, 4)}
    for ours, theirs in [*zip(compiled, modules, strict=True)] * 3:
        assert_same(ours(batch)["y"], theirs(batch)["y"])
    assert (len(work.exports), len(work.builds)) == (1, 2)


def test_training_and_gradients_go_to_pytorch(route, work):
    module = nn.Sequential(nn.Dropout(), *small("cpu")).train()
    twin, x = copy.deepcopy(module), torch.randn(8, 4)
    compiled = route(module)
    results = []
    for each in compiled, twin:
        torch.manual_seed(1)
        results.append([each(x), each(x)])
    assert_same(results[0], results[1])
    assert_same(module.state_dict(), twin.state_dict())
    (message,) = work.messages
    assert "training mode" in message or "random numbers" in message

    module.eval()
    with torch.enable_grad():
        for each in compiled, compiled, twin.eval(), twin:
            each(x).sum().backward()
        assert_same(module[1].weight.grad, twin[1].weight.grad)
        assert "gradients" in work.messages[1]
        assert len(work.messages) == 2
        with pytest.raises(burnish.Error, match="gradients"):
            route(module, fallback=False)(x)


def test_precision_follows_autocast_and_the_module(route, where):
    module, x = small(where), torch.randn(3, 4, device=where)
    compiled = route(module, fallback=False)
    with torch.autocast(x.device.type, torch.bfloat16):
        assert_same(compiled(x), module(x), 3e-2)
    with torch.inference_mode():
        assert_same(compiled(x + 1), module(x + 1), 1e-5)
    module.double()
    assert_same(compiled(x.double()), module(x.double()), 1e-12)


@pytest.mark.parametrize("index", [5, -1])
def test_an_index_out_of_range_is_raised_by_the_next_call_at_the_latest(route, where, index):
    table = nn.Embedding(5, 2).to(where).eval()
    compiled = route(nn.Sequential(table).eval(), fallback=False)
    good, bad = (torch.tensor([0, each], device=where) for each in (1, index))
    compiled(good)
    with pytest.raises(burnish.Error, match="out of range"):
        compiled(bad).cpu()
        compiled(good)
    assert_same(compiled(good), table(good))


def test_a_table_that_has_grown(where):
    table, ids = nn.Embedding(2, 2).to(where).eval(), torch.tensor([0, 1], device=where)
    compiled = burnish.compile(table, ids, fallback=False)
    table.weight.data = torch.randn(5, 2, device=where)
    for _ in range(2):
        assert_same(compiled(ids + 3), table(ids + 3))


class InPlace(nn.Module):
    def forward(self, total, x):
        total += x
        doubled = x * 2
        return total, total[1:], doubled, doubled.T


def test_arguments_are_changed_and_views_stay_views(route):
    compiled = route(InPlace().eval(), fallback=False)
    outcomes = []
    for each in compiled, InPlace():
        total, x = torch.zeros(3, 2), torch.arange(6.0).view(3, 2)
        results = each(total, x)
        assert results[0] is total
        results[1].add_(10)
        results[3].add_(100)
        outcomes.append([total, *results])
    assert_same(*outcomes)


class Sparse(nn.Module):
    def forward(self, x):
        return x.nonzero(), x.neg()


def test_sizes_that_depend_on_data(where):
    compiled = burnish.compile(Sparse().eval(), fallback=False)
    feeds = [torch.tensor(each, device=where) for each in ([0, 1, 2], [0, 0, 0], [3, 4, 5])]
    assert_same([compiled(x) for x in feeds], [Sparse()(x) for x in feeds])


def test_an_lstm_returns_its_states():
    lstm, x = nn.LSTM(4, 5, 2).eval(), torch.randn(3, 2, 4)
    assert_same(burnish.compile(lstm, fallback=False)(x), lstm(x))


class Attending(nn.Module):
    def forward(self, q, keep, bias):
        attend, heads = nn.functional.scaled_dot_product_attention, q.unflatten(0, (1, 4))
        return [
            attend(q, q, q, keep),
            attend(q, q, q, bias, scale=0.3),
            attend(heads[:, :, :3], heads[:, :2], heads[:, :2], is_causal=True, enable_gqa=True),
        ]


def test_attention_broadcasts_its_mask(where):
    q, bias = torch.randn(4, 5, 8, device=where), torch.randn(4, 1, 5, device=where)
    keep = torch.tensor([[True], [False], [True], [True], [True]], device=where)
    compiled = burnish.compile(Attending().eval(), fallback=False)
    assert_same(compiled(q, keep, bias), Attending()(q, keep, bias))
