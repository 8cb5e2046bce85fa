"""How a replica reads requests and joins them into batches. None of this needs Ray."""

import asyncio
import json
import re
import threading

import numpy as np
import pytest

import burnish
from burnish.serve._protocol import Body, decode, describe, encode
from burnish.serve._runner import EngineFailure, Runner
from support import assert_outputs_match, model_from_text


def build(graph, **options):
    return burnish.build(model_from_text(graph), device="cpu", **options)


def identity(declared):
    return build(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def body(raw=None, top=None, **changes):
    entry = {"name": "x", "datatype": "INT8", "shape": [1, 2], "data": [1, 2]} | changes
    if raw is not None:
        entry = {"parameters": {"binary_data_size": 2}} | entry
        del entry["data"]
    text = json.dumps({"inputs": [entry]} | (top or {})).encode()
    return Body(text) if raw is None else Body(text + raw, len(text))


@pytest.mark.parametrize(
    ("request_body", "cause"),
    [
        (Body(b""), "not valid JSON"),
        (Body(b"\xff"), "not valid JSON"),
        (Body(b"[" * 100_000), "not valid JSON"),
        (Body(b"[]"), "the request is not a JSON object"),
        (Body(b"{}"), "the request has no 'inputs'"),
        (Body(b"{}", 3), "Length is 3, but the body has 2 bytes"),
        (Body(b"abc", 0), "has 3 bytes, but its shape [1, 2] takes 2"),
        (body(top={"inputs": []}), "input 'x' was not given"),
        (body(top={"inputs": [1]}), "an input is not a JSON object"),
        (body(top={"inputs": [{"name": "x"}] * 2}), "'x' is listed twice"),
        (body(top={"outputs": [{"name": "z"}]}), "no output named 'z'"),
        (body(top={"outputs": [{"name": "y", "parameters": {"classification": 2}}]}), "'classif"),
        (body(top={"parameters": {"sequence_id": 4}}), "'sequence_id' of the request is not supp"),
        (body(top={"id": 7}), "'id' of the request is 7, not a string"),
        (body(datatype="BYTES"), "'BYTES', but must be INT8"),
        (body(shape=[1, 3]), "shape [1, 3], but must fit [-1, 2]"),
        (body(shape=[-1, 2]), "shape [-1, 2]"),
        (body(shape=[True, 2]), "shape [True, 2]"),
        (body(shape=[2**70, 2]), "its data has [2]"),
        (body(data=[[1], [2]]), "its data has [2, 1]"),
        (body(data=[1, [2]]), "holds [2]"),
        (body(data=[1, "2"]), "holds '2'"),
        (body(data=[1, None]), "holds None"),
        (body(data=[1, 1.5]), "holds 1.5"),
        (body(data=[1, True]), "holds True"),
        (body(data=[1, 128]), "out of the range of INT8"),
        (body(data=None), "has no 'data'"),
        (body(parameters={"binary_data_size": 2}), "both 'data' and 'binary_data_size'"),
        (body(b"a"), "of 2, but 1 bytes remain"),
        (body(b"abc"), "1 bytes that belong to no input"),
        (body(b"ab", parameters={"binary_data_size": -1}), "of -1"),
        (body(b"ab", shape=[2, 2]), "has 2 bytes, but its shape [2, 2] takes 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_refused_with_its_cause(request_body, cause):
    with pytest.raises(burnish.Error, match=re.escape(cause)):
        decode(request_body, identity("int8[n,2]"))


@pytest.mark.parametrize(
    ("declared", "datatype"), [("float16", "FP16"), ("bfloat16", "BF16"), ("float", "FP32")]
)
def test_floats_in_json_are_rounded_but_do_not_overflow(declared, datatype):
    engine = identity(f"{declared}[1,2]")
    x = decode(body(datatype=datatype, data=[[1, 0.1]]), engine).inputs["x"]
    np.testing.assert_array_equal(x, np.array([[1, 0.1]]).astype(engine.inputs[0].dtype))
    for large in (1e300, 10**400):
        with pytest.raises(burnish.Error, match="out of the range"):
            decode(body(datatype=datatype, data=[1, large]), engine)


def test_a_raw_request_takes_its_shape_from_its_size():
    engine = identity("int16[n,2]")
    x = np.arange(6, dtype=np.int16).reshape(3, 2)
    request = decode(Body(x.tobytes(), 0), engine)
    reply = encode("m", request, engine.run(request.inputs), engine)
    assert json.loads(reply.content[: reply.json_bytes])["outputs"][0]["shape"] == [3, 2]
    assert reply.content[reply.json_bytes :] == x.tobytes()


def test_a_type_that_the_protocol_lacks_is_refused():
    with pytest.raises(burnish.Error, match="'x' is of the type i4"):
        describe("m", identity("int4[2]"))


class Watched:
    """An engine that notes the rows of each run, and runs only while `gate` is set."""

    def __init__(self, engine):
        self.inputs, self.outputs, self.profiles = engine.inputs, engine.outputs, engine.profiles
        self.run_plainly = engine.run
        self.rows, self.lost = [], False
        self.entered, self.gate = threading.Event(), threading.Event()

    def run(self, inputs):
        self.entered.set()
        self.gate.wait()
        self.rows.append(len(inputs["x"]))
        if self.lost:
            raise burnish.Error("the device is lost")
        return self.run_plainly(inputs)


def run_behind_one(engine, arrays, batch=True, cancel=None):
    """Has the others wait while the first runs. Returns the results, and the rows of each run."""
    watched = Watched(engine)

    async def run():
        runner = Runner("m", watched, batch)
        tasks = [asyncio.create_task(runner.run({"x": arrays[0]}))]
        await asyncio.to_thread(watched.entered.wait)
        tasks += [asyncio.create_task(runner.run({"x": x})) for x in arrays[1:]]
        await asyncio.sleep(0)
        if cancel:
            tasks[cancel].cancel()
            await asyncio.wait([tasks[cancel]])
        watched.gate.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(run()), watched.rows


@pytest.fixture(scope="module")
def gather():
    return build(
        "g (int64[n,t] x) => (float[n,t] y) <float[3] w = {1, 2, 3}> { y = Gather(w, x) }",
        shapes={"x": ((2, 1), (2, 1), (8, 4))},
    )


@pytest.mark.parametrize(("batch", "runs"), [(True, [2, 8, 4, 4]), (False, [2, 3, 2, 3, 4, 2, 2])])
def test_batches_join_equal_shapes_within_the_profile(gather, rng, batch, runs):
    shapes = [(2, 1), (3, 1), (2, 4), (3, 1), (4, 1), (2, 4), (2, 1)]
    arrays = [rng.integers(0, 3, shape) for shape in shapes]
    results, rows = run_behind_one(gather, arrays, batch)
    assert rows == runs
    for x, result in zip(arrays, results, strict=True):
        assert_outputs_match(result, gather.run({"x": x}))


def test_every_profile_is_served_and_batched():
    engine = build(
        "g (int8[n,t] x) => (int8[n,t] y) { y = Neg(x) }",
        shapes={"x": (1, 1)},
        more_profiles=[{"x": ((1, 2), (1, 2), (3, 2))}],
    )
    assert describe("m", engine)["inputs"][0]["shape"] == [-1, -1]
    wide, narrow = decode(body(), engine).inputs["x"], np.int8([[1]])
    _, rows = run_behind_one(engine, [narrow] * 3 + [wide] * 4)
    assert rows == [1, 1, 1, 3, 1]


@pytest.mark.parametrize("bad", [[[0], [9]], [[0]], [[0]] * 9, [[0.0], [1.0]]])
def test_a_bad_request_fails_alone_in_a_batch(gather, bad):
    good = np.array([[1], [2]])
    results, _ = run_behind_one(gather, [good, good, np.array(bad), good])
    assert type(results.pop(2)) is burnish.Error
    for result in results:
        assert_outputs_match(result, gather.run({"x": good}))


def test_a_cancelled_request_is_not_run(gather):
    _, rows = run_behind_one(gather, [np.zeros((n, 1), np.int64) for n in (2, 2, 3, 2)], cancel=2)
    assert rows == [2, 4]


def test_outputs_with_other_rows_than_the_inputs_are_not_split():
    engine = build("g (float[n] x) => (float[m] y) { y = Concat<axis = 0>(x, x) }")
    arrays = [np.float32([i]) for i in range(3)]
    results, _ = run_behind_one(engine, arrays)
    assert [result["y"].tolist() for result in results] == [[0, 0], [1, 1], [2, 2]]


def test_an_engine_with_no_rows_cannot_be_batched():
    with pytest.raises(burnish.Error, match=r"'x', of shape \[2, -1\], has no first axis"):
        Runner("m", identity("float[2,n]"), batch=True)


def test_a_lost_device_is_told_from_a_bad_request(gather):
    watched = Watched(gather)
    watched.gate.set()
    runner = Runner("m", watched, batch=False)
    inputs = {"x": np.array([[1], [2]])}
    asyncio.run(runner.run(inputs))
    watched.lost = True
    with pytest.raises(EngineFailure, match="the device is lost"):
        asyncio.run(runner.run(inputs))
    assert runner.failure
