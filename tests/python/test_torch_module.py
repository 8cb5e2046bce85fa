"""What only `burnish.compile` has."""

import contextlib
import copy
import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import burnish
from test_torch import Branching, Nested, small
from torch_support import assert_same, place, torch, where, work  # noqa: F401

nn = torch.nn
# The fixtures are imported.
# ruff: noqa: F811


def test_it_is_the_module_in_all_but_speed(work):
    module, x = small("cpu"), torch.randn(3, 4)
    compiled = burnish.compile(module, x)
    assert isinstance(compiled, nn.Sequential)
    assert compiled.state_dict().keys() == module.state_dict().keys()
    assert len(compiled.engines) == 1
    compiled.load_state_dict(small("cpu").state_dict())
    assert_same(compiled(x), module(x))
    assert_same(compiled[:1](x), module[0](x))
    twin = copy.deepcopy(compiled)
    twin[0].bias.add_(1)
    assert not torch.allclose(twin(x), compiled(x))
    assert (len(twin.engines), len(work.exports), work.messages) == (1, 1, [])
    assert compiled.train().training
    assert module.training


def test_shapes_give_one_engine_that_can_be_saved(planned_device, where, tmp_path, work):
    module = Nested().to(where).eval()
    shapes = {"batch.x": ((1, 4), (2, 4), (16, 4))}
    compiled = burnish.compile(module, shapes=shapes, fallback=False)
    for rows in 1, 16, 5:
        batch = {"x": torch.randn(rows, 4, device=where)}
        assert_same(compiled(batch)["y"], module(batch)["y"])
    assert len(work.builds) == 1
    module.linear.bias.add_(1)
    compiled.save_engine(tmp_path / "saved.engine")
    engine = burnish.load(tmp_path / "saved.engine", device=planned_device)
    assert [(each.name, each.max_shape) for each in engine.inputs] == [("batch.x", (16, 4))]
    got = engine.run({"batch.x": batch["x"]})["y"]
    assert_same(torch.from_numpy(got), module(batch)["y"].cpu())


def test_an_engine_is_not_saved_for_sizes_that_it_would_get_wrong(tmp_path):
    shapes = {"x": ((2, 2), (3, 2), (8, 2))}
    compiled = burnish.compile(Branching().eval(), torch.ones(3, 2), shapes=shapes)
    with pytest.raises(burnish.Error, match="something else for the sizes"):
        compiled.save_engine(tmp_path / "saved.engine")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"y": (1, 4)}}, "'y', which is not an argument"),
        ({"shapes": {"input": (4,)}}, "have 1 axes"),
        ({"shapes": {"input": ((2, 4), (1, 4), (3, 4))}}, "min <= opt"),
        ({"optimization_level": 9}, "from 0 to 5"),
    ],
)
def test_bad_options_are_errors(options, message):
    with pytest.raises(burnish.Error, match=message):
        burnish.compile(small("cpu"), torch.ones(2, 4), **options)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Accumulating(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x) * 2


class Deciding(nn.Module):
    def forward(self, x):
        return x.sin() if x.sum() > 0 else x.cos()


@pytest.mark.parametrize("kind", [Counting, Accumulating, Deciding])
def test_what_one_trace_cannot_hold_goes_through_dynamo(kind, work):
    module, twin = kind().eval(), kind().eval()
    compiled = burnish.compile(module)
    for x in torch.ones(2), -torch.ones(2), torch.ones(2):
        assert_same(compiled(x), twin(x))
    assert "goes through torch.compile" in work.messages[0]
    assert work.runs
    with pytest.raises(burnish.Error, match="cannot take all"):
        burnish.compile(module, fallback=False)(x)


def test_hooks_still_run():
    module, seen = small("cpu"), []
    compiled = burnish.compile(module, torch.ones(2, 4))
    module[0].register_forward_hook(lambda _, __, output: seen.append(output))
    for x in torch.randn(2, 2, 4):
        compiled(x)
        assert_same(seen.pop(), module[0].forward(x))


def test_the_cache_is_checked_and_bounded(tmp_path, monkeypatch, work):
    folder, x = tmp_path / "mine", torch.ones(2, 4)
    burnish.compile(small("cpu"), x, cache_folder=folder)
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    module = small("cpu")
    assert_same(burnish.compile(module, cache_folder=folder)(x), module(x))
    assert len(work.exports) == 2
    bound = sum(path.stat().st_size for path in folder.iterdir())
    monkeypatch.setenv("BURNISH_ENGINE_CACHE_BYTES", str(bound))
    burnish.compile(nn.Linear(4, 2).eval(), x, cache_folder=folder)
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) <= bound


def test_threads(where):
    module = small(where).requires_grad_(False)
    compiled, twin = burnish.compile(module, fallback=False), copy.deepcopy(module)
    feeds = list(torch.randn(40, 3, 4, device=where))
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(compiled, feeds)), list(map(twin, feeds)))


@contextlib.contextmanager
def held(stream):
    """Work that is queued meanwhile starts only at the end, so a wait for it fails the test."""
    flag = torch.zeros(1, dtype=torch.int32).pin_memory()
    handle, address = map(ctypes.c_void_p, (stream.cuda_stream, flag.data_ptr()))
    assert ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2(handle, address, 1, 0) == 0
    rescue = threading.Timer(30, flag.fill_, [1])
    rescue.start()
    try:
        yield
        assert flag.item() == 0, "something waited for the stream"
    finally:
        rescue.cancel()
        flag.fill_(1)
        stream.synchronize()


def test_it_runs_on_the_current_stream_and_does_not_wait(gpu):
    module, x = small(place(gpu)), torch.zeros(3, 4, device=place(gpu))
    compiled = burnish.compile(module, x, fallback=False)
    for stream in torch.cuda.default_stream(gpu), torch.cuda.Stream(gpu):
        with torch.cuda.stream(stream):
            # CUDA may wait as it first loads a kernel, or allocates.
            compiled(x.normal_())
            with held(stream):
                results = [compiled(x.normal_()) for _ in range(3)]
                for _ in range(4):
                    got = compiled(x)
            assert_same([got, results[-1]], [module(x)] * 2)
        stream.synchronize()


class Scaling(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.offset = nn.Linear(4, 4), 1

    def forward(self, x, y, by=2.0):
        return self.layer(x) * by + (self.offset if x is y else y + self.offset)


def test_a_call_that_differs_from_many_alike_takes_no_shortcut(gpu, work):
    module, (x, y, z) = Scaling().to(place(gpu)).eval(), torch.randn(3, 4, 4, device=place(gpu))
    compiled = burnish.compile(module, fallback=False, optimization_level=0)

    def move_the_bias():
        storage, values = module.layer.bias.untyped_storage(), module.layer.bias + 1
        storage.resize_(0)
        torch.cuda.empty_cache()
        storage.resize_(values.nbytes)
        module.layer.bias.copy_(values)

    others = (z, y), (x.T, y), (x, x), (x, y, 3.0), (x, y[:1])
    changes = (
        lambda: module.layer.weight.add_(1),
        move_the_bias,
        lambda: vars(module).update(offset=2),
    )
    for change, args in [*((int, each) for each in others), *((each, (x, y)) for each in changes)]:
        for _ in range(4):
            work.repeats.clear()
            assert_same(compiled(x, y), module(x, y))
        assert work.repeats
        change()
        assert_same(compiled(*args), module(*args))


@pytest.mark.parametrize("rows", [[3], [3, 5]], ids=["fixed", "varying"])
def test_a_cuda_graph_captures_it(gpu, rows):
    layer = nn.TransformerEncoderLayer(64, 2, 64, batch_first=True).to(place(gpu)).eval()
    compiled = burnish.compile(layer, fallback=False)
    for count in rows:
        compiled(x := torch.randn(count, 9, 64, device=place(gpu)))
    layer.linear1.weight.data.mul_(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = compiled(x + 1)
    for _ in range(2):
        compiled(torch.randn(700, 9, 64, device=place(gpu)))
        x.normal_()
        graph.replay()
        assert_same(got, layer(x + 1))
    with (
        pytest.raises(burnish.Error, match="before the capture"),
        torch.cuda.graph(graph := torch.cuda.CUDAGraph()),
    ):
        compiled(x[0] + 1)
