"""Serving on a Ray cluster of two nodes, and other tests that each start a Ray.

They take minutes, so they run only when named: ./dev test tests/python/serve_cluster.py
"""

import json
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest

from burnish.serve._cluster import private_environment
from serving import (
    PATIENCE,
    Server,
    Session,
    json_outputs,
    json_request,
    lookup_engine,
    lookup_inputs,
    wait_until,
)
from support import assert_outputs_match

INFER = "/v2/models/lookup/infer"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def environment():
    with tempfile.TemporaryDirectory() as short:  # Ray keeps sockets there.
        yield private_environment(Path(short)) | {"RAY_TMPDIR": short}


@pytest.fixture
def path(tmp_path):
    """Built for another device, so that each replica has to plan it again."""
    lookup_engine("reference").save(tmp_path / "lookup.engine")
    return tmp_path / "lookup.engine"


# As ray.cluster_utils starts its nodes, but each in a session of its own, so that it can be killed
# whole. `ray start` would need an address other than loopback.
NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

head = sys.argv[1] if sys.argv[1:] else None
settings = RayParams(
    gcs_address=head, num_cpus=2, num_gpus=1, resources={"TPU": 0}, object_store_memory=10**8,
    include_dashboard=False, include_log_monitor=not head, dashboard_agent_listen_port=0,
)
print("head:", Node(settings, head=not head).gcs_address, flush=True)
signal.pause()
"""


@contextmanager
def node(gpu, folder, environment, *head):
    """A node with one logical GPU, whose number tells it from the others."""
    command = [sys.executable, "-c", NODE, *head]
    environment = environment | {"CUDA_VISIBLE_DEVICES": str(gpu)}
    with Session(command, folder / f"node{gpu}.log", environment) as session:
        session.wait_for("head: .*\n")
        yield session


@contextmanager
def load(server):
    """Eight clients that check each answer. Yields the replica of each, or None for an error."""
    engine, stop, served = lookup_engine(), threading.Event(), []

    def client(seed):
        rng = np.random.default_rng(seed)
        while not stop.wait(0.02):
            inputs = lookup_inputs(rng, rows=1 + seed % 3)
            status, reply, headers = server.ask(INFER, json_request(inputs))
            if status == 200:
                assert_outputs_match(json_outputs(reply), engine.run(inputs))
            else:
                assert status in (503, 504), reply
            served.append(headers["Burnish-Replica"])

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, seed) for seed in range(8)]
        try:
            yield served
        finally:
            stop.set()
            print(f"{len(served)} requests, of which {served.count(None)} got an error")
            for each in clients:
                each.result()


def test_two_nodes(path, tmp_path, environment):
    with ExitStack() as stack:
        head = stack.enter_context(node(10, tmp_path, environment))
        address = head.wait_for("head: (.*)")[1]
        other = stack.enter_context(node(11, tmp_path, environment, address))
        arguments = [path, f"--address={address}", "--replicas=2", "--batch"]
        server = stack.enter_context(Server(arguments, tmp_path / "log", environment))

        def gpus_that_serve(count):
            """Waits for that many replicas to answer, and returns the GPUs that Ray gave them."""
            start = len(served)
            wait_until(lambda: len(set(served[start + 8 :]) - {None}) >= count)
            replicas = set(served[start + 8 :]) - {None}
            return sorted(server.wait_for(rf"{each} was given GPU (\d+),")[1] for each in replicas)

        with load(server) as served:
            assert gpus_that_serve(2) == ["10", "11"]
            assert len(head.replicas()) == len(other.replicas()) == 1
            path.unlink()  # Replicas need no file of their own.

            other.replicas()[0].kill()
            assert gpus_that_serve(2) == ["10", "11"]
            assert len(set(served) - {None}) == 3

            other.kill()
            assert gpus_that_serve(1) == ["10"]
            stack.enter_context(node(12, tmp_path, environment, address))
            assert gpus_that_serve(2) == ["10", "12"]

        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
        wait_until(lambda: not head.members("ray::Serve"))
        assert head.process.poll() is None


def test_a_request_that_no_replica_answers_times_out(path, tmp_path, environment, rng):
    arguments = [path, "--device=cpu", "--timeout=2", "--max-queue=1"]
    request = json_request(lookup_inputs(rng))
    with Server(arguments, tmp_path / "log", environment) as server:
        wait_until(lambda: server.ask(INFER, request)[0] == 200)
        assert server.ask(INFER, b"{", {"Content-Length": "9"})[0] == 408
        (replica,) = server.replicas()
        replica.suspend()
        assert [server.ask(INFER, request)[0] for _ in range(2)] == [504, 504]
        replica.kill()
        wait_until(lambda: server.ask("/v2/health/ready")[0] == 503)
        wait_until(lambda: server.ask(INFER, request)[0] == 200)
        server.process.kill()
        wait_until(lambda: not server.members())


def test_a_damaged_engine_stops_the_command(path, tmp_path, environment):
    path.write_bytes(path.read_bytes()[:-100])
    with Server([path, "--device=cpu"], tmp_path / "log", environment) as server:
        server.wait_for(r"error: the engine .*lookup\.engine' cannot be loaded\n.*cut short")
        assert server.process.wait(PATIENCE) == 1
        assert "Traceback" not in server.output()
        wait_until(lambda: not server.members())


def test_an_interrupt_while_ray_starts_leaves_nothing(path, tmp_path, environment):
    with Server([path, "--device=cpu"], tmp_path / "log", environment) as server:
        wait_until(lambda: any(raylet.children()[1:] for raylet in server.members("raylet")))
        started = server.members()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
        time.sleep(2)  # Enough to die of a signal, but not for an orphan to give up by itself.
        assert not set(started) & set(server.members())


OWN_APPLICATION = """
import json, sys, urllib.request
import numpy as np, ray
from ray import serve
import burnish
from burnish.serve import Engines

@serve.deployment(ray_actor_options={"num_cpus": 0})
class Best:
    def __init__(self, engines):
        from burnish.serve._replica import _keep_to_loopback
        _keep_to_loopback()
        self.engines = engines

    async def __call__(self, x, ids):
        return (await self.engines.run.remote("lookup", {"x": x, "ids": ids}))["best"]

path, port, request = sys.argv[1:]
ray.init("local", num_cpus=2, include_dashboard=False, resources={"TPU": 0})
serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
engines = Engines.bind(path, batch=True)
best = serve.run(Best.bind(engines), name="own", route_prefix=None)
x = np.float32([[[0, 9, 0, 0]]])
assert best.remote(x, np.array([0])).result().tolist() == [[1]]
try:
    best.remote(x, np.array([99])).result()
except burnish.Error as error:
    print("refused:", "Gather" in str(error))

serve.run(engines, route_prefix="/engines")
url = f"http://127.0.0.1:{port}/engines/v2/models/lookup/infer"
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
print("reply:", direct.open(url, request.encode()).read().decode())
"""


def test_the_deployment_in_an_application_of_ones_own(path, tmp_path, environment, rng):
    inputs = lookup_inputs(rng)
    request = json.dumps(json_request(inputs))
    command = [sys.executable, "-c", OWN_APPLICATION, path, free_port(), request]
    with Session(command, tmp_path / "log", environment) as script:
        script.wait_for("refused: True")
        reply = json.loads(script.wait_for("reply: (.*)")[1])
        assert_outputs_match(json_outputs(reply), lookup_engine().run(inputs))
        assert script.process.wait(PATIENCE) == 0
