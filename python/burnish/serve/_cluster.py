"""Starts a private Ray, or joins a cluster."""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from burnish import Error

_LARGE_MESSAGES = {"RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(2**31 - 1)}
_WORKER_SETTINGS = _LARGE_MESSAGES | {
    # Serve's logs, tracebacks and all, still go to Ray's files.
    "RAY_SERVE_LOG_TO_STDERR": "0",
    "PYTHONWARNINGS": "ignore::DeprecationWarning",
}
_OWN_SETTINGS = _LARGE_MESSAGES | {
    "RAY_DEDUP_LOGS": "0",
    "RAY_COLOR_PREFIX": "0",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "1",  # Cheaper than an actor call for each request.
    "grpc_proxy": "",  # Or gRPC would go to the replicas by way of $https_proxy.
}


def private_environment(home: Path) -> dict[str, str]:
    """The settings under which Ray keeps to this machine. `home` is an empty folder."""
    # Even with usage reporting off, Ray asks the clouds' metadata servers where it is running,
    # unless this file in the home folder says so.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # Or Ray may report that reporting is off.
        # Despite its name, this applies on Linux too: Ray then listens on loopback alone, and does
        # not look for its address by way of a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Without a token, Ray's ports run any code that they are sent.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }


def _require_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    if address == "auto":
        return
    subject = f"the Ray cluster at '{address}' cannot be joined"
    remedy = "on one of its nodes, give 'auto' or the HOST:PORT that `ray start --head` printed"
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not parts.hostname or parts.port is None:
            raise Error("that is not of the form HOST:PORT", remedy, subject)
        socket.create_connection((parts.hostname, parts.port), timeout=20).close()
    except (OSError, ValueError) as error:
        raise Error(str(error), remedy, subject) from None


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Ray must not have been imported yet, since that is when it reads its settings."""
    with tempfile.TemporaryDirectory(prefix="burnish-serve-") as home:
        if address is None:
            os.environ.update(private_environment(Path(home)))
        else:
            _require_reachable(address)
        os.environ.update(_OWN_SETTINGS | dict(os.environ))
        import psutil
        import ray

        try:
            try:
                ray.init(
                    address or "local",
                    include_dashboard=False,
                    logging_level=logging.WARNING,
                    runtime_env={"env_vars": _WORKER_SETTINGS},
                    # Ray looks for TPUs otherwise, and asks a metadata server about any it finds.
                    resources=None if address else {"TPU": 0},
                )
            except Exception as error:
                subject = f"Ray cannot be {f'joined at {address!r}' if address else 'started'}"
                raise Error(str(error), subject=subject) from error
            yield
        finally:
            # Ray forgets its processes if it is interrupted, or fails, while it starts them.
            descendants = psutil.Process().children(recursive=True)
            ray.shutdown(wait_for_processes=True)
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
