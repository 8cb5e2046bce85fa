"""For the tests of PyTorch's routes. They are skipped where PyTorch is not installed."""

import logging

import pytest

import burnish

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")


def place(device):
    return "cpu" if device == "cpu" else f"cuda:{device}"


def by_dynamo(module, **options):
    # By the function, since the entry point is there only once the package is installed.
    from burnish.torch import backend

    return torch.compile(module, backend=backend, options=options or None)


ROUTES = {"module": burnish.compile, "dynamo": by_dynamo}


def assert_same(got, want, tolerance=1e-4):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


class Work:
    """What burnish has done since a test began."""

    def __init__(self, monkeypatch, caplog):
        from burnish.torch import _onnx, _runner

        self._caplog = caplog
        self.builds, self.exports, self.runs, self.repeats = [], [], [], []
        self._count(monkeypatch, burnish._native, "build_cached", self.builds)
        self._count(monkeypatch, _onnx, "translate", self.exports)
        self._count(monkeypatch, _runner.Runner, "run", self.runs)
        self._count(monkeypatch, _runner.Runner, "repeat", self.runs)
        self._count(monkeypatch, _runner.Runner, "repeat", self.repeats)

    @staticmethod
    def _count(monkeypatch, owner, name, calls):
        original = getattr(owner, name)

        def counted(*args, **kwargs):
            calls.append(None)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, counted)

    @property
    def messages(self):
        ours = (record for record in self._caplog.records if record.name == "burnish")
        return [record.getMessage() for record in ours if record.levelno >= logging.WARNING]


@pytest.fixture(autouse=True)
def work(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("BURNISH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield Work(monkeypatch, caplog)


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


@pytest.fixture
def where(planned_device):
    return place(planned_device)
