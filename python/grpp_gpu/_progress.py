"""The library's notes and progress, as lines, warnings and a bar."""

import inspect
import sys
import warnings
from typing import Any


class Listener:
    """Hears from one library call, on the caller's thread."""

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.stage = ""
        self.bar: Any = None

    def note(self, line: str) -> None:
        if line.startswith("warning:"):
            warnings.warn(line.removeprefix("warning:").strip(), stacklevel=_callers_level())
        elif self.verbose:
            (self.bar.write if self.bar is not None else print)(line, file=sys.stderr)

    def show(self, stage: str, done: int, total: int) -> None:
        if not (self.verbose and sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
            return
        if self.bar is None or stage != self.stage or done < self.bar.n:
            from tqdm.auto import tqdm  # Quick calls never get here, and save the import.

            self.close()
            self.stage, self.bar = stage, tqdm(desc=stage, total=total, initial=done, leave=False, unit="")
        self.bar.update(done - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    return level
