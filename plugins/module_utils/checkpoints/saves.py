"""The saves in a checkpoint folder, and how far each has come."""

from __future__ import annotations

import posixpath
from collections import Counter
from typing import Iterable, Literal, Sequence

from ..runtime.hashing import short_id
from . import frameworks, names, pointers
from .ledger import Seal
from .view import File, View

State = Literal["finished", "unconfirmed", "unfinished", "lost", "removed"]
"""An unconfirmed save lacks nothing, but nothing says that it is finished. A lost one was, and a node has its files."""


class Save:
    def __init__(self, name: str, files: Sequence[File], seals: Sequence[Seal], with_state: set[str]) -> None:
        """`files` are the current versions of its paths. The newest of `seals` comes first."""
        self.name, self.family, self.seals = name, names.family_of(name), seals
        self.seal = seals[0] if seals else None
        self.folders = [file for file in files if file.is_folder]
        self.removed = [file for file in files if file.is_removed]
        self.files = [file for file in files if not file.is_removed and not file.is_folder]
        self.touched = [file for file in files if file.removals]
        """Those that some disk has removed."""
        self._with_state = with_state
        self.fresh: list[File] = []
        """The files of the save that is not sealed yet."""
        self.is_rewrite = False
        self.state: State = "finished"
        self.lacks: list[str] = []
        self.lacks_for_sure = False
        """Otherwise what it `lacks` is an inference, which gives way if the job trains on."""
        self.needs_pointer = False
        self.attempt = self.seal["attempt"] if self.seal else ""
        self.order = self.seal["order"] if self.seal else [0, 0]
        """Later saves have larger ones."""

    @property
    def label(self) -> str:
        """Its name for a person."""
        if not (self.name.endswith("*") or self.name == names.TOP):
            return self.name
        paths = sorted({file.path for file in self.files or self.removed})
        return " and ".join(paths) if 0 < len(paths) < 3 else f"{paths[0]} and others" if paths else self.name

    @property
    def is_usable(self) -> bool:
        return self.state in ("finished", "unconfirmed") and not self.emptied_by("job")

    @property
    def is_numbered(self) -> bool:
        return bool(names.numbers_in(self.name))

    @property
    def is_of_a_framework(self) -> bool:
        return any(names.is_of_a_framework(file.path) for file in (*self.files, *self.removed))

    @property
    def is_checkpoint(self) -> bool:
        """Whether a script may resume from it. What else the user keeps in the folder, such as data, is not."""
        if self.is_of_a_framework:
            return True
        paths = [file.path for file in (*self.files, *self.removed, *self.folders)]
        counts_steps = names.is_step(self.name) or any(names.is_step(path.rstrip("/")) for path in paths)
        if self.attempt:
            return counts_steps or bool(self._with_state)
        return counts_steps and bool(self._with_state)

    @property
    def disks(self) -> set[str]:
        """Those whose folders show something of it."""
        return {disk for file in (*self.files, *self.folders) for disk in file.folders}

    def emptied_by(self, who: str) -> list[str]:
        """Return the disks on which the user, or the job, has removed all of it."""
        holders = {disk for file in self.files for disk in file.folders}
        removers = {disk for file in self.touched for disk in file.removed_by(who)}
        return sorted(removers - holders)

    @property
    def is_sealed(self) -> bool:
        """Whether its seal lists it as it is now."""
        return bool(self.seal and {file.id for file in self.files} <= {item["id"] for item in self.seal["files"]})

    @property
    def id(self) -> str:
        return short_id(sorted(file.id for file in self.files))

    def states(self, files: Iterable[File]) -> list[File]:
        """Return those that hold state. Where the save has no such file, all count."""
        return [file for file in files if file.path in self._with_state or not self._with_state]

    def patterns(self, files: Iterable[File]) -> Counter[str]:
        return Counter(names.pattern_of(file.path, self.name) for file in self.states(files))

    def is_like(self, other: Save) -> bool:
        """Tell whether a script could resume from the one in the place of the other."""
        if self.family != other.family:
            return False
        if not self.name.endswith("*"):
            return True
        return bool(self.patterns(self.files or self.removed) & other.patterns(other.files or other.removed))


class Catalogue:
    """A view's files, sorted into saves, pointers and the rest."""

    def __init__(self, view: View) -> None:
        self.view = view
        with_state = {path for path, files in view.history.items() if names.holds_state(f.version for f in files)}
        self.save_of = names.group(view.current, with_state)
        self.targets = pointers.Targets(self.save_of)
        self.pointers: dict[str, File] = {}
        """By path, the version that holds: the last to be written."""
        self.loose: list[File] = []
        members: dict[str, list[File]] = {}
        for path, files in view.current.items():
            if path in self.save_of:
                members.setdefault(self.save_of[path], []).extend(files)
            elif any(pointers.is_pointer(file.version, self.targets) for file in files):
                self.pointers[path] = max(files, key=lambda file: file.version["mtime_ns"])
            else:
                self.loose += [file for file in files if not file.is_removed]
        seals: dict[str, list[Seal]] = {}
        for seal in sorted(view.seals.values(), key=lambda seal: (seal["order"], seal["serial"]), reverse=True):
            seals.setdefault(seal["name"], []).append(seal)
        self.saves = [
            Save(name, files, seals.get(name, []), with_state & {file.path for file in files})
            for name, files in members.items()
        ]
        """The newest first."""
        self.by_name = {save.name: save for save in self.saves}
        for save in self.saves:
            self._find_fresh(save)
        self.saves.sort(key=lambda save: (save.order, names.numbers_in(save.name)), reverse=True)
        for save in self.saves:
            self._judge(save)

    def pointers_to(self, save: Save) -> list[File]:
        live = (pointer for pointer in self.pointers.values() if not pointer.is_removed)
        return [pointer for pointer in live if self.targets.of(pointer.version) == save.name]

    def newer_than(self, save: Save) -> list[Save]:
        return [other for other in self.saves[: self.saves.index(save)] if other.is_like(save)]

    def older_than(self, save: Save) -> list[Save]:
        return [other for other in self.saves[self.saves.index(save) + 1 :] if other.is_like(save)]

    def _find_fresh(self, save: Save) -> None:
        """Find the files that the last attempt to touch the save has written since it was sealed."""
        sealed = save.seal["files"] if save.seal else []
        ids, paths = {version["id"] for version in sealed}, {version["path"] for version in sealed}
        unsealed = [file for file in (*save.files, *save.folders) if file.id not in ids]
        attempt = max((file.version["attempt"] for file in unsealed), key=self.view.depth, default="")
        written = [file for file in unsealed if file.version["attempt"] == attempt]
        states = [file for file in save.states(written) if not file.is_folder]
        if save.seal:
            is_emptied = not any(file.id in ids for file in save.files)
            rewritten = [file for file in states if file.path in paths]
            if not attempt or not (rewritten or is_emptied) or self._is_edit(save, attempt, rewritten):
                return
            save.is_rewrite = True
        elif not states:  # A note in a save's folder makes no new save of it.
            written = unsealed
            attempt = max((file.version["attempt"] for file in save.states(written)), key=self.view.depth, default="")
        save.fresh, save.attempt = written, attempt
        times = [file.version["mtime_ns"] for file in states or written or save.removed]
        save.order = [self.view.depth(attempt), min(times, default=0)]

    def _is_edit(self, save: Save, attempt: str, rewritten: Sequence[File]) -> bool:
        """Tell whether someone has changed a part of the job's newest step while it ran. A job saves a step once."""
        assert save.seal
        if attempt != save.seal["attempt"] or save.seal["is_rewrite"] or not names.is_step(save.name):
            return False
        is_newest = not any(
            seal["order"] > save.seal["order"] and names.family_of(seal["name"]) == save.family
            for seal in self.view.seals.values()
        )
        return is_newest and bool(rewritten) and all(file.is_whole for file in rewritten)

    def _judge(self, save: Save) -> None:
        lost = [file.path for file in save.files if not file.is_available]
        if not save.files and (save.removed or not save.folders):
            save.state = "removed"
        elif save.fresh:
            self._judge_fresh(save)
        elif lost:
            save.state, save.lacks, save.lacks_for_sure = "lost", lost, True
        elif not save.is_sealed:
            self._judge_additions(save)

    def _verdict(self, save: Save, files: Iterable[File]) -> frameworks.Verdict:
        attempt = self.view.attempts.get(save.attempt)
        whole = {file.path: file.version for file in files if file.is_whole and not file.is_folder}
        return frameworks.check(save.name, whole, attempt["ranks"] if attempt else 0)

    def _judge_additions(self, save: Save) -> None:
        """What looked like a whole export may turn out to have been the first half of Trainer's save."""
        assert save.seal
        sealed = {version["id"] for version in save.seal["files"]}
        added = [file for file in save.files if file.id not in sealed and file.version["attempt"] == save.attempt]
        if not save.attempt or not added or save.touched:
            return
        before = self._verdict(save, [file for file in save.files if file.id in sealed])
        if not (before.is_committed or before.needs_pointer) and self._verdict(save, save.files).markers:
            save.fresh = [file for file in save.files if file.version["attempt"] == save.attempt]
            self._judge_fresh(save)

    def _judge_fresh(self, save: Save) -> None:
        written = [file for file in save.fresh if not file.is_folder]
        # What the user has removed was there. It does not make the save an unfinished one.
        present = [*written, *(file for file in save.removed if file.version["attempt"] == save.attempt)]
        verdict = self._verdict(save, written if save.is_rewrite else present)
        broken = [file.path for file in written if not file.is_whole]
        named_by = self.pointers_to(save)
        sure = [*broken, *verdict.markers] if written else ["all of its files"]
        if verdict.needs_pointer and not named_by and any("/offloaded_tensors/" in file.path for file in written):
            # DeepSpeed copies these last, and only `latest` tells that it has ended.
            verdict.parts.append("its entry in `latest`")
        is_known = verdict.is_committed or verdict.needs_pointer
        inferred = verdict.parts or ([] if verdict.is_committed else self._unlike_earlier(save, present, is_known))
        save.lacks = list(dict.fromkeys([*sure, *inferred]))
        save.lacks_for_sure, save.needs_pointer = bool(sure), verdict.needs_pointer
        if save.lacks:
            save.state = "unfinished"
        elif verdict.is_committed or any(_is_written_after(pointer, written) for pointer in named_by):
            save.state = "finished"
        else:
            save.state = "unconfirmed"

    def _unlike_earlier(self, save: Save, files: Sequence[File], is_known: bool) -> list[str]:
        """A script's own layout does not tell how many files it has, or how long. Its earlier saves do."""
        earlier = [other for other in (save, *self.older_than(save)) if other.seal and other.seal["attempt"]]
        if not save.attempt or not earlier or (is_known and self.pointers_to(save)):
            return []
        usual: Counter[str] | None = None
        sizes: dict[str, int] = {}
        for other in earlier[:3]:
            assert other.seal
            written = other.states(self.view.files[key] for key in other.seal["written"])
            usual = other.patterns(written) if usual is None else usual & other.patterns(written)
            for file in written:
                pattern, size = names.pattern_of(file.path, other.name), file.version["size"]
                sizes[pattern] = min(size, sizes.get(pattern, size))
        lacks = [f"{pattern}, which earlier saves have" for pattern in (usual or Counter()) - save.patterns(files)]
        for file in save.states(files):
            is_proved = file.version["shape"] == "whole" or any(note["is_settled"] for note in file.folders.values())
            if not is_proved and file.version["size"] < sizes.get(names.pattern_of(file.path, save.name), 0):
                lacks.append(f"the end of {posixpath.basename(file.path)}")
        return lacks


def _is_written_after(pointer: File, files: Iterable[File]) -> bool:
    """Tell whether a pointer is about this save, and not the last of its name. Only one disk's times compare."""
    beside = [file for file in files if not file.folders.keys().isdisjoint(pointer.folders)]
    return all(file.version["mtime_ns"] <= pointer.version["mtime_ns"] for file in beside)


def foremost(saves: Sequence[Save]) -> Save | None:
    """Return the save to name to a person: the newest, unless that is an export beside a framework's checkpoint."""
    checkpoints = [save for save in saves if save.is_checkpoint]
    recent = [save for save in checkpoints if save.order[0] == checkpoints[0].order[0]]
    return next((save for save in recent if save.is_of_a_framework), next(iter(recent), None))
