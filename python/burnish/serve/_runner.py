"""Runs one engine's requests in turn, and joins those that wait into batches if asked to."""

import asyncio
import itertools
import math
import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from burnish import Engine, Error
from burnish._engine import fits
from burnish.serve._protocol import Tensors

# The most rows in a batch, where the engine's profile sets no bound.
_DEFAULT_ROWS = 64


class EngineFailure(Error):
    """The fault is the engine's or the device's, and not the request's."""


@dataclass(eq=False)
class _Request:
    inputs: Mapping[str, Any]
    rows: int = 0
    # Requests of one kind can be joined. One that has none runs alone.
    kind: Hashable = None
    allowed_rows: Sequence[range] = ()
    result: Future[Tensors] = field(default_factory=Future)

    def allows(self, rows: int) -> bool:
        return any(rows in each for each in self.allowed_rows)


def _require_rows(model: str, engine: Engine) -> None:
    subject = f"model {model!r} cannot be batched"
    for info in (*engine.inputs, *engine.outputs):
        if info.shape[:1] != (-1,):
            cause = f"{info.name!r}, of shape {list(info.shape)}, has no first axis that varies"
            raise Error(cause, "build it for a range of batches, or do not batch it", subject)


def _allowed_rows(engine: Engine, arrays: Mapping[str, NDArray[Any]]) -> list[range]:
    """How many rows a batch may have, in each profile that allows the other sizes of `arrays`."""
    allowed = []
    for profile in engine.profiles:
        if all(fits((i.min_shape[0], *arrays[i.name].shape[1:]), i) for i in profile):
            bounds = [info.max_shape[0] for info in profile if info.max_shape[0] >= 0]
            least = max(info.min_shape[0] for info in profile)
            allowed.append(range(least, min(bounds, default=_DEFAULT_ROWS) + 1))
    return allowed


class Runner:
    """No request waits for company: a batch is whatever arrived during the run before it."""

    def __init__(self, model: str, engine: Engine, batch: bool) -> None:
        if batch:
            _require_rows(model, engine)
        self.engine = engine
        self.failure: EngineFailure | None = None
        self._model = model
        self._batch = batch
        self._names = {info.name for info in engine.inputs}
        self._quickest_inputs: Mapping[str, Any] | None = None
        self._quickest_seconds = math.inf
        self._waiting: list[_Request] = []
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(max_workers=1)

    async def run(self, inputs: Mapping[str, Any]) -> Tensors:
        request = self._classify(inputs)
        with self._lock:
            self._waiting.append(request)
        self._thread.submit(self._run_next)
        return await asyncio.wrap_future(request.result)

    def _classify(self, inputs: Mapping[str, Any]) -> _Request:
        """One that could not run alone must not get through as part of a batch."""
        if not (self._batch and isinstance(inputs, Mapping) and inputs.keys() == self._names):
            return _Request(inputs)
        rows = {len(x) if isinstance(x, np.ndarray) and x.ndim else 0 for x in inputs.values()}
        if len(rows) != 1 or 0 in rows:
            return _Request(inputs)
        kind = frozenset((name, x.dtype, x.shape[1:]) for name, x in inputs.items())
        request = _Request(inputs, rows.pop(), kind, _allowed_rows(self.engine, inputs))
        return request if request.allows(request.rows) else _Request(inputs)

    def _take(self) -> list[_Request]:
        """The oldest request and those that can join it, less any that were cancelled."""
        with self._lock:
            taken, others = self._waiting[:1], []
            rows = sum(request.rows for request in taken)
            for request in self._waiting[1:]:
                joins = request.kind is not None and request.kind == taken[0].kind
                if joins and request.allows(rows + request.rows):
                    taken.append(request)
                    rows += request.rows
                else:
                    others.append(request)
            self._waiting = others
        return [request for request in taken if request.result.set_running_or_notify_cancel()]

    def _run_next(self) -> None:
        requests = self._take()
        if len(requests) > 1 and self._run_together(requests):
            return
        for request in requests:
            try:
                request.result.set_result(self._run_alone(request.inputs))
            except Exception as error:
                request.result.set_exception(error)

    def _run_together(self, requests: list[_Request]) -> bool:
        """False if they must run one by one, so that a bad request fails alone."""
        starts = [0, *itertools.accumulate(request.rows for request in requests)]
        try:
            names = requests[0].inputs
            inputs = {name: np.concatenate([r.inputs[name] for r in requests]) for name in names}
            outputs = self._run(inputs)
        except Exception:
            return False
        if any(len(output) != starts[-1] for output in outputs.values()):
            return False
        for request, (start, end) in zip(requests, itertools.pairwise(starts), strict=True):
            request.result.set_result({name: y[start:end] for name, y in outputs.items()})
        return True

    def _run_alone(self, inputs: Mapping[str, Any]) -> Tensors:
        try:
            return self._run(inputs)
        except Error:
            self._check_engine()
            raise

    def _run(self, inputs: Mapping[str, Any]) -> Tensors:
        start = time.perf_counter()
        outputs = self.engine.run(inputs)
        if (seconds := time.perf_counter() - start) < self._quickest_seconds:
            self._quickest_inputs, self._quickest_seconds = inputs, seconds
        return outputs

    def _check_engine(self) -> None:
        """A bad request and a lost GPU raise the same error. Inputs that once ran tell which."""
        try:
            if self._quickest_inputs is not None:
                self.engine.run(self._quickest_inputs)
        except Error as error:
            self.failure = EngineFailure(error.cause, "", f"model {self._model!r} stopped working")
            raise self.failure from error
