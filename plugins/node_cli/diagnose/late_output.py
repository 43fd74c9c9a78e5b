"""Recognises output that only seems to follow a fatal error.

Python writes a traceback at once. What it has buffered of standard output may come only at its exit, as under `-m`.
In a file that has both, the last steps and the training's summary then stand after the error that ended the process.
"""

from __future__ import annotations

import re

from .line_kinds import LAUNCHER_SUCCESS, Kind
from .lines import LogLine
from .reading import Block
from .scanning import Hit

_BUFFERED_BYTES = 16 << 10
"""What Python's text layer and its byte buffer can hold together."""


class LateOutput:
    """Follows one log. Call `read` for every hit, `note_error` for every error, and `end_block` after every block."""

    def __init__(self) -> None:
        self._bytes_before_block = 0
        self._errors: list[tuple[int, LogLine]] = []
        """The recent errors that look fatal, each with its offset."""

    def read(self, hit: Hit, kind: Kind | None) -> None:
        has_exited_well = kind is Kind.SUCCESS and any(word in hit.span.words for word in LAUNCHER_SUCCESS)
        if has_exited_well or kind in (Kind.LAUNCH, Kind.INSTALLED):
            self._errors.clear()

    def note_error(self, hit: Hit, stack: str) -> None:
        """Keep an error whose traceback begins in the script. One from an import comes before any step."""
        if stack.count("in <module>") == 1 and not re.match(r"\S*(Import|ModuleNotFound)Error", hit.line.message):
            self._errors.append((self._bytes_before_block + hit.span.end, hit.line))

    def end_block(self, block: Block) -> None:
        self._bytes_before_block += len(block.data)
        oldest = self._bytes_before_block - _BUFFERED_BYTES
        self._errors = [(offset, line) for offset, line in self._errors if offset >= oldest]

    def fatal_lines(self) -> list[LogLine]:
        """Return the errors after which the log has no more than a buffer could have held."""
        return [line for _, line in self._errors]
