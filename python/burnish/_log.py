"""Sends the library's messages to the logger named "burnish"."""

import atexit
import logging

from burnish import _native

_LOGGER = logging.getLogger("burnish")
# In the order of burnish::Severity.
_LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)


def emit(severity: int, message: str) -> None:
    _LOGGER.log(_LEVELS[severity], "%s", message)


def follow_level() -> None:
    """Spares the library from writing messages that the logger would drop."""
    _native.log_to_python(sum(map(_LOGGER.isEnabledFor, _LEVELS[1:])))


atexit.register(_native.log_to_stderr)
