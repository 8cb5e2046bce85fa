"""The libraries of the extra. They take seconds to import, so each waits until it is needed."""

import contextlib
import importlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

from burnish._error import Error
from burnish._quiet import quietly

logger = logging.getLogger("burnish.generate")
_LOADING = threading.RLock()


def library(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Error(f"{purpose} needs {name}: {error}", 'pip install "burnish[generate]"') from None


@contextlib.contextmanager
def reported_as(subject: str, remedy: str) -> Iterator[None]:
    """Turns a library's failure into an Error."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        first: BaseException = error
        while first.__cause__ is not None:
            first = first.__cause__
        cause = str(first).strip().partition("\n")[0]
        raise Error(cause or repr(first), remedy, subject) from error


@contextlib.contextmanager
def loading(subject: str, remedy: str) -> Iterator[None]:
    """The same, and quietly. That and tracing change the whole process, so threads take turns."""
    with _LOADING, quietly(), reported_as(subject, remedy):
        yield
