"""Starting `burnish serve`, talking to it, and making sure that nothing outlives a test."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import time

import numpy as np
import psutil

import burnish
from support import TOOL, model_from_text

# Only a hang should ever reach this, however busy the machine is.
PATIENCE = 300
RAY_PATIENCE = {
    "RAY_agent_register_timeout_ms": str(1000 * PATIENCE),
    "RAY_gcs_server_port_wait_time_s": str(PATIENCE),
    "RAY_raylet_start_wait_time_s": "60",
    "RAY_worker_register_timeout_seconds": str(PATIENCE),
}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def lookup_engine(device="cpu"):
    """Has two sizes that vary, independent rows, and an index that can be out of range."""
    model = model_from_text(
        """g (float[n,t,4] x, int64[n] ids) => (float[n,t,4] y, int64[n,t] best) {
            row = Gather(table, ids)
            bias = Unsqueeze(row, middle)
            y = Add(x, bias)
            best = ArgMax<axis = 2, keepdims = 0>(y)
        }""",
        {"table": np.arange(40, dtype=np.float32).reshape(10, 4) / 7, "middle": np.array([1])},
    )
    shapes = {"x": ((1, 1, 4), (2, 3, 4), (8, 16, 4)), "ids": ((1,), (2,), (8,))}
    return burnish.build(model, shapes=shapes, device=device)


def lookup_inputs(rng, rows=2, length=3):
    x = rng.standard_normal((rows, length, 4), np.float32)
    return {"x": x, "ids": rng.integers(0, 10, rows)}


def json_request(inputs):
    datatypes = {"float32": "FP32", "int64": "INT64"}
    entries = [
        {"name": name, "datatype": datatypes[x.dtype.name], "shape": x.shape, "data": x.tolist()}
        for name, x in inputs.items()
    ]
    return {"inputs": entries}


def json_outputs(reply):
    types = {"FP32": np.float32, "INT64": np.int64}
    return {
        out["name"]: np.array(out["data"], types[out["datatype"]]).reshape(out["shape"])
        for out in reply["outputs"]
    }


class Session:
    """A command in a session of its own, by which all that it starts can be found."""

    def __init__(self, command, log, environment):
        self._command, self._log, self._environment = command, log, environment
        self._attempts = 0
        self._start()

    def _start(self):
        self._attempts += 1
        with self._log.open("wb") as file:
            self.process = subprocess.Popen(
                list(map(str, self._command)),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | RAY_PATIENCE | self._environment,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.output())

    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern):
        def found():
            running = self.process.poll() is None
            match = re.search(pattern, self.output())
            # Ray gives its agents a fixed 15 s to start, which a starved machine can miss.
            if not running and "timed out during startup" in self.output() and self._attempts < 3:
                self.kill()
                self._start()
                return None
            assert match or running, self.output()
            return match

        return wait_until(found)

    def members(self, title=""):
        found = []
        for each in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                ours = os.getsid(each.pid) == self.process.pid
                if ours and each.status() != "zombie" and each.name().startswith(title):
                    found.append(each)
        return found

    def replicas(self):
        return self.members("ray::ServeRepli")  # Linux keeps 15 letters of a name.

    def kill(self):
        while members := self.members():
            for each in members:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        self.process.wait()


class Server(Session):
    def __init__(self, arguments, log, environment):
        super().__init__([TOOL, "serve", "--port=0", *arguments], log, environment)

    @property
    def port(self):
        return int(self.wait_for(r"Serving .* at http://127\.0\.0\.1:(\d+)\n")[1])

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE))

    def ask(self, path, body=None, headers=None):
        """Returns the status, the JSON and the headers."""
        with self.connect() as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, content, headers or {})
            response = connection.getresponse()
            return response.status, json.loads(response.read()), response.headers
