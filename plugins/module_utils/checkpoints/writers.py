"""Whether a job is writing to a checkpoint folder on this node, and what it has asked to remove or rename there.

While its ranks run, the keeper holds a lock on a file in the store that is named after the attempt. The ranks append a
line to that file for each removal or rename, so a scan can tell the job's deeds from the user's.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from typing import NamedTuple

from . import store

_PREFIX = "writer."
FAILURE = ("", "failure")
"""The keeper's line, once the ranks are being ended. A file that is closed after it may have been cut short."""
_CRASH_SECONDS = 60
"""After a power cut, the keeper's last sign of life on the disk may be so much older than the ranks' last file."""


class Writer(NamedTuple):
    path: str
    attempt: str
    place: int
    is_alive: bool
    seen_ns: int

    def may_have_written(self, mtime_ns: int) -> bool:
        return self.is_alive or mtime_ns <= self.seen_ns + _CRASH_SECONDS * 10**9

    def requests(self) -> list[tuple[str, str]]:
        """Return the paths in the folder that the ranks have asked to remove or rename, each with any new name."""
        with open(self.path, "rb") as log:
            lines = log.read().split(b"\n")
        paths = []
        for line in lines:
            with contextlib.suppress(ValueError):  # A full disk can cut a line.
                path, new_name = json.loads(line)
                paths.append((path, new_name))
        return paths


def announce(home: str, attempt: str, place: int) -> tuple[str, int]:
    """Make and lock the attempt's file. Return its path, and the descriptor that holds the lock."""
    name = f"{_PREFIX}{attempt}.{place}"
    try:
        store.create(home)
        path = f"{home}/{name}"
        handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError:
        os.makedirs(store.in_memory(home), exist_ok=True)
        path = f"{store.in_memory(home)}/{name}"
        handle = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    with contextlib.suppress(OSError):  # Where a file system has no locks, the file counts as held until it goes.
        fcntl.flock(handle, fcntl.LOCK_EX)
    return os.path.abspath(path), handle


def find(home: str) -> list[Writer]:
    """Return the writers that live, and those that died with their node. The last to be seen comes first."""
    found = []
    for place in (home, store.in_memory(home)):
        for name in os.listdir(place) if os.path.isdir(place) else ():
            if name.startswith(_PREFIX):
                with contextlib.suppress(FileNotFoundError):
                    found.append(_read(f"{place}/{name}"))
    return sorted(found, key=lambda writer: (writer.is_alive, writer.seen_ns), reverse=True)


def _read(path: str) -> Writer:
    attempt, place = path.split(".")[-2:]
    with open(path, "rb") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
            is_alive = False
        except OSError:
            is_alive = True
        return Writer(path, attempt, int(place), is_alive, os.fstat(stream.fileno()).st_mtime_ns)
