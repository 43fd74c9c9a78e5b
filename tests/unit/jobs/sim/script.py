"""A user's script for the simulated ranks, and the oracle: the same script's files on one shared folder.

A script saves as one of the recorded layouts does. Each file gets a mark with its run and step, so a mix shows.
"""

import base64
import functools
import json
import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from unit.jobs.sim.ranks import half_of

LAYOUTS = Path(__file__).parents[1] / "layouts"
_MARK = re.compile(rb"@@(\w+):(\d+)@@")
_WRITTEN_LAST = ("latest", ".metadata", "trainer_state.json")


class Action(NamedTuple):
    rank: int
    path: str
    data: bytes | None = None
    is_after_barrier: bool = False
    is_removal: bool = False
    new_name: str = ""
    commits: int = 0
    """The step whose save is finished with this."""


@functools.cache
def recorded(layout, number=-1):
    """Return the ranks, the name and the files of a recorded save."""
    recording = json.loads((LAYOUTS / f"{layout}.json").read_text())
    save, files = recording["saves"][number], []
    for file in save["files"]:
        if file.get("folder"):
            files.append((file["rank"], f"{file['path']}/", None))
        else:
            data = zlib.decompress(base64.b64decode(file["data"])) if file["data"] else b"#" * 300
            files.append((file["rank"], file["path"], data))
    return recording["ranks"], save["name"], files


def marked(path, data, run, step):
    """Put a mark where the file's format leaves room for one."""
    mark = f"@@{run}:{step}@@".encode()
    if data.startswith(b"PK"):
        return data[:-2] + len(mark).to_bytes(2, "little") + mark
    if path.endswith(".json"):
        return b'{"mark": "' + mark + b'",' + data.lstrip()[1:]
    return data + mark


def mark_of(data):
    found = _MARK.search(data[-40:]) or _MARK.search(data[:40])
    return (found[1].decode(), int(found[2])) if found else None


class Script:
    def __init__(self, world, layout="zero2", steps=6, every=2, keep=0, tag=None, run="A", **habits):
        """`tag` replaces the save's name, with {} for the step."""
        self.world, self.steps, self.every, self.keep, self.run = world, steps, every, keep, run
        self.ranks, self._name, self._files = recorded(layout)
        self.tag = tag or self._name.replace("20", "{}")
        self.has_pointer = any(path == "latest" for _, path, _ in self._files)
        self.models = habits.get("models", [""])
        self.exports, self.renames = habits.get("exports", False), habits.get("renames", False)
        self.ignores_folder = habits.get("ignores_folder", False)
        self.slowness, self.pause_in_a_save = habits.get("slowness", 0), habits.get("pause_in_a_save", 1)
        """How often a file takes time to be written, and how long."""
        self.written, self.is_mid_file = 0, False
        self.waits_like_nccl, self.hears_of_death = habits.get("waits_like_nccl", False), habits.get("hears", True)
        self.heeds_sigterm = habits.get("heeds_sigterm", True)
        earlier = world.script
        self.shared = earlier.shared if earlier else {}
        """The oracle's folder."""
        self.diary = earlier.diary if earlier else []
        self.finished, self.loads, self.expected, self.has_finished = [], [], [], False
        self._group, self._nudges = None, 0

    def note(self, text):
        self.diary.append(f"{self.world.time:5.0f} script: {text}")

    def nudge(self):
        """Give files of one tick different times."""
        self._nudges += 1
        return self._nudges * 1e-5

    def files_of(self, step, model=""):
        name = self.tag.format(step)
        for rank, path, data in self._files:
            path = path.replace(self._name, name, 1) if path.startswith(self._name) else path
            path = path.replace("/global_step20", f"/global_step{step}")
            if path.endswith("latest"):
                data = name.encode() if path == "latest" else data.replace(b"20", b"%d" % step)
            elif data is not None and not path.endswith((".py", ".md")):
                data = marked(path, data, self.run, step)
            yield rank, model + path, data

    def actions(self, step):
        name = self.tag.format(step)
        for model in self.models:
            actions = []
            for rank, path, data in self.files_of(step, model):
                is_last = os.path.basename(path) in _WRITTEN_LAST
                if self.renames and path.startswith(model + name):
                    path = path.replace(name, f"{name}.tmp", 1)
                actions.append(Action(rank, path, data, is_after_barrier=is_last or not actions))
            if self.renames:
                actions.append(Action(0, f"{model}{name}.tmp", None, True, True, model + name))
            yield from actions[:-1]
            yield actions[-1]._replace(commits=step if model == self.models[-1] else 0)
        if self.exports:
            data = marked("", recorded("torch_save")[2][0][2], self.run, step)
            yield Action(0, f"weights_step{step}.pt", data, is_after_barrier=True)
        for model in self.models if self.keep and step > self.keep * self.every else ():
            old = model + self.tag.format(step - self.keep * self.every)
            yield Action(0, old, is_after_barrier=True, is_removal=True)

    def did(self, group, action, is_whole=True):
        """Do the same to the oracle's folder."""
        if group is not self._group:
            assert not self.world.is_shared, f"Two copies write to one folder.\n{self.world.describe()}"
            return
        self.written, self.is_mid_file = self.written + is_whole, not is_whole
        if action.is_removal:
            for path in [path for path in self.shared if f"{path}/".startswith(f"{action.path}/")]:
                data = self.shared.pop(path)
                if action.new_name:
                    self.shared[action.new_name + path[len(action.path) :]] = data
        elif action.data is not None:
            self.shared[action.path] = action.data if is_whole else half_of(action.data)
        if action.commits and is_whole:
            self.finished.append((action.commits, self.world.time))
            self.note(f"has saved step {action.commits}")

    def choose(self, files, folders, model, ranks):
        """Return the mark that the script loads, (None, 0) for a fresh start, or None on an error."""
        pattern = re.compile(re.escape(model + self.tag).replace(r"\{\}", r"(\d+)"))
        if self.has_pointer:
            names = [model + files[f"{model}latest"].decode().strip()] if f"{model}latest" in files else []
        else:
            tops = {
                model + path[len(model) :].partition("/")[0] for path in (*files, *folders) if path.startswith(model)
            }
            names = sorted(filter(pattern.fullmatch, tops), key=lambda name: (len(name), name))
        if not names:
            return None, 0
        found = re.findall(r"\d+", names[-1][len(model) :])
        marks = set()
        for rank, path, data in self.files_of(int(found[-1]) if found else 0, model):
            if data is None or not mark_of(data):
                continue
            if "{}" not in self.tag or not pattern.fullmatch(names[-1]):
                path = path.replace(model + self.tag.format(found[-1] if found else 0), names[-1], 1)
            if files.get(path) == b"" and "optim_states" in path and rank not in ranks:
                continue
            whole = files.get(path, b"")
            marks.add(mark_of(whole) if len(whole) > len(data) - 8 else None)
        return marks.pop() if len(marks) == 1 else "a mix" if None not in marks else None

    def load(self, group):
        """Return the step at which the ranks begin, or None if one cannot read what it has chosen."""
        self._group = group
        if self.ignores_folder and not self.loads:
            self.loads.append(0)
            return 0
        choices = set()
        for own in group.members:
            folders = [f"{model}{name}" for model in self.models for name in _listing(own.path(model))]
            files = self.world.files(own.node.name)
            choices.add(tuple(self.choose(files, folders, model, own.numbers) for model in self.models))
        oracle = tuple(self.choose(self.shared, [], model, ()) for model in self.models)
        self.note(f"the ranks load {choices}, and on a shared folder {oracle}")
        marks = choices.pop()
        assert not choices, f"The ranks resume differently.\n{self.world.describe()}"
        assert "a mix" not in marks, f"The ranks load a mix of two saves.\n{self.world.describe()}"
        self.loaded = marks
        self.loads.append(None if None in marks else marks[-1][1])
        self.expected.append(oracle)
        self.on_load(group, marks, oracle)
        if self.loads[-1] is not None:
            self._follow(group)
        return self.loads[-1]

    def on_load(self, group, marks, oracle):
        """A story checks each start here."""

    def _follow(self, group):
        """Where gapstrap has gone back, the oracle goes on from there too."""
        step = self.loads[-1]
        self.finished = [(saved, time) for saved, time in self.finished if saved <= step]
        found = self.world.files(group.members[0].node.name)
        for path, data in list(self.shared.items()):
            if found.get(path) != data and not (path in found and "optim_states" in path and not found[path]):
                del self.shared[path]
        for model, mark in zip(self.models, self.loaded, strict=True):
            if mark[0] == self.run:
                self.shared.update({path: data for _, path, data in self.files_of(mark[1], model) if data})
        self.shared.update({path: data for path, data in found.items() if data})


def _listing(folder):
    return os.listdir(folder) if os.path.isdir(folder) else []
