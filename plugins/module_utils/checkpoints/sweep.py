"""Frees the backups of checkpoint folders that the user has removed on every node."""

from __future__ import annotations

import os
from typing import TypedDict

from ..jobs.mesh import Mesh
from . import changes, ledger, store, writers


class Remains(TypedDict):
    has_files: bool
    hosts: list[str]
    """Those on which jobs have written to the folder."""


def sweep(mesh: Mesh, hosts: list[str]) -> None:
    """Look at the folders of which the `hosts` hold backups. One on a node that does not answer is left alone."""
    holders = mesh.each(hosts, lambda link: link.call(folders_without_files), lingering=5)[0]
    for folder in sorted({folder for folders in holders.values() for folder in folders}):
        _sweep_folder(mesh, folder, [host for host, folders in holders.items() if folder in folders])


def _sweep_folder(mesh: Mesh, folder: str, holders: list[str]) -> None:
    found: dict[str, Remains] = {}
    pending = holders
    while pending:
        answers, failures = mesh.each(pending, lambda link: link.call(remains_of, folder), lingering=5)
        if failures or any(answer["has_files"] for answer in answers.values()):
            return
        found.update(answers)
        pending = sorted({host for answer in answers.values() for host in answer["hosts"]} - found.keys())
    if all(answer["hosts"] for answer in found.values()):  # A node with no ledger has lost its disk.
        mesh.each(found, lambda link: link.call(drop_backups, folder))


def _has_files(folder: str) -> bool:
    if writers.find(store.locate(folder)):
        return True
    return os.path.isdir(folder) and any(not name.startswith(store.OWN) for name in os.listdir(folder))


def folders_without_files() -> list[str]:
    return [folder for folder in store.registered() if not _has_files(folder)]


def remains_of(folder: str) -> Remains:
    attempts = ledger.read(folder, store.locate(folder))["attempts"].values()
    return {"has_files": _has_files(folder), "hosts": sorted({host for item in attempts for host in item["hosts"]})}


def drop_backups(folder: str) -> None:
    notes = ledger.read(folder, store.locate(folder))
    changes.dispose(folder, changes.disposal_of(backups=notes["backups"], seals=notes["seals"]))
    store.unregister(folder)
