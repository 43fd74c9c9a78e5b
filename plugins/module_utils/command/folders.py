"""`gapstrap sync` and, on a node, `gapstrap pull`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ..checkpoints import sharing
from ..checkpoints import sync as syncing
from ..checkpoints.disks import Disks
from ..findings.finding import is_ok, name_list, printable, ranked, render
from ..jobs.mesh import Mesh
from ..runtime.errors import CannotRun
from ..transfer import gathering, offers, receiver
from .selection import chosen_slots, listed_slots


def _folder(options: argparse.Namespace) -> str:
    return os.path.abspath(os.path.expanduser(str(options.folder)))


def sync(mesh: Mesh, options: argparse.Namespace) -> int:
    hosts, folder = list(chosen_slots(options.include, options.exclude)), _folder(options)
    modes, failures = mesh.each(hosts, lambda link: link.call(sharing.mode_of, folder), lingering=6)
    if all(mode is None for mode in modes.values()):
        raise CannotRun(f"No node that answers has a folder {folder}.\nFix: name the folder of the checkpoints.")
    disks = Disks(mesh, list(modes), folder)
    disks.failures.update(failures)
    synced = syncing.sync(disks)
    findings = ranked(synced.findings)
    count = len(disks.disk_of)
    where = "1 node" if count == 1 else f"{count} nodes" if disks.failures else f"all {count} nodes"
    if len(disks.names) == 1 < count:
        where += ", which share the folder"
    whole = f"Whole on {where}: {name_list(synced.whole)}." if synced.whole else "No checkpoint is whole."
    copied = f"Copied {synced.files:,} {'file' if synced.files == 1 else 'files'}, {synced.size:,} bytes."
    print(printable("\n\n".join(filter(None, [render(findings), f"{copied} {whole}"]))))
    return 0 if is_ok(findings) else 1


def pull(mesh: Mesh, options: argparse.Namespace) -> int:
    folder, local = _folder(options), Path(options.to).resolve()
    if f"{local}/".startswith(f"{os.path.realpath(folder)}/"):
        raise CannotRun(f"{local} is inside {folder}.\nFix: name another folder with --to.")
    found, failures = mesh.each(listed_slots(), lambda link: link.call(offers.offers_in, folder), None)
    plan = gathering.Gathering(folder, local, found)
    problems = mesh.all(
        plan.hosts,
        lambda link: plan.fetch(
            link.host, lambda parts: receiver.pull(mesh.nodes[link.host].endpoint, parts)["problem"]
        ),
    )
    text, is_complete = plan.finish(problems, [failure.finding for failure in failures.values()])
    print(text)
    return 0 if is_complete else 1
