from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 64 << 20
    # Requests that are waiting or running.
    max_queue: int = 256
    # Seconds for a body to arrive, and as many again for its answer.
    timeout: float = 60
