"""The options of both routes, and what happens to work that burnish does not take."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any

from burnish._error import Error


class Refusal(Error):
    """A reason to leave a call to PyTorch."""

    @staticmethod
    def of(error: BaseException, subject: str) -> "Refusal":
        """PyTorch wraps an error in pages of advice, so this keeps the start of the innermost."""
        while error.__cause__ is not None and not isinstance(error, Error):
            error = error.__cause__
        if isinstance(error, Refusal):
            return error
        lines = (error.cause if isinstance(error, Error) else str(error)).strip().splitlines()
        first = " ".join(line.strip() for line in lines[: 4 if isinstance(error, Error) else 1])
        return Refusal(f"{subject}: {first[:300] or type(error).__name__}")


@dataclasses.dataclass(frozen=True)
class Settings:
    fp16: bool = False
    bf16: bool = False
    # None follows PyTorch's own setting for matrix products.
    tf32: bool | None = None
    sparse_weights: bool = False
    workspace: int | None = None
    optimization_level: int = 3
    cache_folder: str | os.PathLike[str] = ""
    fallback: bool = True
    check_weights: bool = True
    # No option: the messages that have been logged.
    said: set[str] = dataclasses.field(default_factory=set, compare=False)

    @staticmethod
    def of(options: Mapping[str, Any]) -> "Settings":
        names = [field.name for field in dataclasses.fields(Settings) if field.compare]
        for name in options.keys() - names:
            raise Error(f"there is no option {name!r}", "the options are " + ", ".join(names))
        settings = Settings(**options)
        if settings.optimization_level not in range(6):
            cause = f"there is no optimization level {settings.optimization_level!r}"
            raise Error(cause, "choose from 0 to 5")
        if settings.workspace is not None and not 0 <= settings.workspace < 2**63:
            cause = f"the workspace is {settings.workspace} bytes"
            raise Error(cause, "give a size that is not negative")
        return settings

    def leave(self, subject: str, refusal: Refusal) -> None:
        """Says once that work goes elsewhere, or raises if it may not."""
        if not self.fallback:
            remedy = refusal.remedy or "turn `fallback` on, to let PyTorch do it"
            raise Error(refusal.cause, remedy, "burnish cannot take all of this call") from refusal
        message = str(Error(refusal.cause, refusal.remedy, subject))
        if message not in self.said:
            self.said.add(message)
            logging.getLogger("burnish").warning("burnish: %s", message)


NEEDS_GRADIENTS = Refusal("it needs gradients", "call it under torch.no_grad()")
TRANSFORMED = Refusal("it runs under torch.func, forward-mode gradients or a dispatch mode")
