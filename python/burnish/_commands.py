"""What the tool's commands that are written in Python share: how they fail."""

import argparse
import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import NoReturn

from burnish._error import Error


class RaisingParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(message, f"see {self.prog} --help")


@contextlib.contextmanager
def exit_on_failure(memory_remedy: str) -> Iterator[None]:
    """A failure or a signal to stop ends the process with a message, and with status 1."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit(f"error: out of host memory\n  remedy: {memory_remedy}")
    except KeyboardInterrupt:
        sys.exit("error: interrupted")
