"""Ends an attempt on a node that is cut off from its peers, and can still write to the folder that they share."""

from __future__ import annotations

import contextlib
import os

from ..checkpoints.store import OWN

LOOK_SECONDS = 1
"""How often a keeper looks for the fence."""
WAIT_SECONDS = 3
"""By then, a keeper that can reach the folder has seen the fence and has ended its ranks."""


def _path(folder: str, attempt: str) -> str:
    return f"{folder}/{OWN}ended-{attempt}"


def put_up(folder: str, attempt: str) -> None:
    os.close(os.open(_path(folder, attempt), os.O_CREAT, 0o600))


def is_up(folder: str, attempt: str) -> bool:
    with contextlib.suppress(OSError):  # Opening a folder makes NFS forget that a name was absent from it.
        os.close(os.open(folder, os.O_RDONLY))
    return os.path.exists(_path(folder, attempt))


def take_down(attempts_by_folder: dict[str, list[str]]) -> None:
    for folder, attempts in attempts_by_folder.items():
        for attempt in attempts:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(_path(folder, attempt))
