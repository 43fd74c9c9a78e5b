"""While a job trains: seal each save that it finishes, and keep a backup of it in another node's store."""

from __future__ import annotations

from dataclasses import replace
from typing import Collection, Mapping, NamedTuple, Sequence

from ..findings.finding import Finding, name_list, warning
from ..jobs import clock
from . import changes, tidy
from .disks import Disks
from .fallback import describe
from .formats import SHARD
from .renames import follow_renames
from .restore import LARGEST_WHOLE
from .saves import Catalogue, Save, first_of_each_series, foremost
from .view import File, size_of

_STEPS_BEYOND_A_SAVE = 2
_GAP_SECONDS, _STILL_SECONDS = 5, 10
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2, 120
_BATCH_SAVES, _BATCH_BYTES = 100, 1 << 30
_LAGGING_SAVES = 3


class Training(NamedTuple):
    """What the ranks are doing."""

    progress: int = 0
    """Grows with their steps."""
    is_saving: bool = False
    has_ended: bool = False
    has_finished: bool = False
    may_copy: bool = True


class _Sighting(NamedTuple):
    """When a save was first seen as it is now."""

    save_id: str
    time: float
    progress: int
    follows_a_gap: bool


class _Failure(NamedTuple):
    finding: Finding
    tries: int
    retry_at: float


class Mirror:
    def __init__(self, disks: Disks, hosts: Sequence[str], attempt: str) -> None:
        """`hosts` have the ranks. The other disks only take backups."""
        self.disks, self.hosts, self.attempt = disks, hosts, attempt
        self.saved: Save | None = None
        self.protected: Save | None = None
        """The newest save that is finished, and the newest that would outlast a node."""
        self.is_save_under_way = False
        self.has_files = False
        """Whether a job has written anything in the folder."""
        self.problems: list[Finding] = []
        """Why the job is not protected now."""
        self.warnings: list[Finding] = []
        """What has happened, for the caller to take away."""
        self._sightings: dict[str, _Sighting] = {}
        self._failures: dict[str, _Failure] = {}
        self._loose_seen: set[str] = set()
        self._loose_tried: set[str] = set()
        self._last_look: float | None = None

    def step(self, training: Training) -> bool:
        """Look at the disks and do one piece of work. Tell whether to look again at once."""
        disks = self.disks
        found = disks.survey(self.hosts, self.attempt)
        if absent := [disk for disk in disks.names if disk not in disks.surveys]:
            evidence = f"New saves get no backup. {disks.failures[absent[0]].finding.evidence}"
            self.problems = [warning("checkpoint-unprotected", absent, evidence, "Bring the node back.")]
            return False
        if follow_renames(disks, found.view):
            return True
        if finished := self._finished(found, training):
            disks.seal(found, finished)
            for save in (save for save in finished if save.lacks and save.is_of_a_framework):
                evidence = f"The job has trained on, but {describe(save, disks.folder, [])}"
                self.warnings.append(warning("checkpoint-incomplete", [], evidence, "Do not rely on that save."))
            return True
        sealed = [save for save in found.saves if save.seal and save.is_usable and not save.fresh]
        safe = {save for save in sealed if not self._short(save)}
        self._note(found, sealed, safe, training)
        if self._make_room(found, sealed) or (training.may_copy and self._protect(found, sealed, safe, training)):
            return True
        settled = [save for save in sealed if save in safe or save.id in self._failures]
        tidying = tidy.Tidying(found, safe, settled, training.has_ended)
        self.warnings += tidying.findings(disks.folder)
        return self._dispose(tidying.disposals)

    def _dispose(self, disposals: Mapping[str, changes.Disposal]) -> bool:
        self.disks.mesh.all(disposals, lambda link: link.call(changes.dispose, self.disks.folder, disposals[link.host]))
        return bool(disposals)

    def _finished(self, found: Catalogue, training: Training) -> list[Save]:
        """Return the saves that are finished, and have no seal as they are now."""
        now = clock.monotonic()
        follows_a_gap = self._last_look is None or now - self._last_look > _GAP_SECONDS
        unsealed = [
            save
            for save in found.saves
            if not save.is_sealed and save.files and save.disks and (save.attempt or save.seal)
        ]
        earlier, self._sightings, self._last_look = self._sightings, {}, now
        finished = []
        for save in unsealed:
            sighting = earlier.get(save.name)
            if not sighting or sighting.save_id != save.id:
                sighting = _Sighting(save.id, now, training.progress, follows_a_gap)
            self._sightings[save.name] = sighting
            if self._is_finished(found, save, training, sighting):
                finished.append(save)
        return finished

    def _is_finished(self, found: Catalogue, save: Save, training: Training, sighting: _Sighting) -> bool:
        if save.lacks_for_sure or save.emptied_by("job") or not all(file.is_whole for file in save.files):
            return False
        still_for = clock.monotonic() - sighting.time
        if not save.fresh:  # A finished save has been added to.
            return still_for > 0 or training.has_ended
        if self._has_gone_on(found, save, training, sighting):
            # An inference about its files gives way, but not where a node that has gone may have had the rest.
            attempt = found.view.attempts.get(save.attempt)
            return not save.lacks or bool(attempt and set(attempt["hosts"]) <= self.disks.disk_of.keys())
        if save.lacks:
            return False
        if save.is_rewrite and sighting.follows_a_gap and not training.has_ended:
            # After a missed save, a rank that has not begun the next one looks as if it had ended it.
            return still_for >= _STILL_SECONDS and not training.is_saving
        if save.state == "finished":
            return not save.is_rewrite or still_for > 0 or training.has_ended
        if training.is_saving or (save.needs_pointer and not training.has_ended):
            return False
        return still_for > 0 or training.has_ended

    def _has_gone_on(self, found: Catalogue, save: Save, training: Training, sighting: _Sighting) -> bool:
        if any(newer.attempt == save.attempt and newer.files for newer in save.newer()):
            return not save.lacks or clock.monotonic() - sighting.time >= _STILL_SECONDS or training.has_finished
        if save.attempt != self.attempt:
            return False
        has_trained = training.progress >= sighting.progress + _STEPS_BEYOND_A_SAVE and not training.is_saving
        return has_trained or training.has_finished

    def _short(self, save: Save) -> list[File]:
        """Return the files that need another backup."""
        if len(self.disks.names) == 1:
            return []
        files = [file for file in save.files if file.version["text"] is None and file.is_whole]
        if _is_saved_over(save):
            # The next save destroys the originals, so two backups must outlast a node by themselves.
            return [file for file in files if len(file.stores) < 2]
        return [file for file in files if len(file.disks) < 2]

    def _note(self, found: Catalogue, sealed: Sequence[Save], safe: Collection[Save], training: Training) -> None:
        """Say what is saved and protected, and why anything is not."""
        written = [save for save in sealed if save.attempt] or sealed
        self.saved = foremost(written)
        self.protected = foremost(
            [save for save in written if save in safe and self.saved and save.is_like(self.saved)]
        )
        self.has_files = any(file.version["attempt"] for file in found.view.files.values())
        pending = [save for save in found.saves if save.fresh and save.attempt == self.attempt and save.is_checkpoint]
        self.is_save_under_way = False
        self.problems = []
        for save in pending:
            sighting = self._sightings.get(save.name)
            is_left_behind = bool(sighting and self._has_gone_on(found, save, training, sighting))
            self.is_save_under_way |= bool(sighting) and not is_left_behind
            is_abandoned = (is_left_behind or training.has_ended) and not any(file.is_open for file in save.files)
            if save.lacks and is_abandoned and save.is_newest:
                evidence = f"{describe(save, self.disks.folder, [])} It gets no backup."
                fix = (
                    "Nothing, if a fault has cut it short: a restart and `run --resume` go back to the save before it."
                )
                self.problems.append(warning("checkpoint-unprotected", [], evidence, fix))
        self._failures = {save.id: self._failures[save.id] for save in sealed if save.id in self._failures}
        failed = [save for save in sealed if save.id in self._failures and save not in safe]
        for save in failed[:3]:
            cause = self._failures[save.id].finding
            evidence = f"{save.label} has no backup. {cause.evidence}"
            self.problems.append(warning("checkpoint-unprotected", cause.hosts, evidence, cause.fix))
        series = [save for save in written if self.saved and save.is_like(self.saved)]
        if not failed and len(series) >= _LAGGING_SAVES and not any(save in safe for save in series[:_LAGGING_SAVES]):
            evidence = f"The job saves faster than its saves are copied. {series[0].label} has no backup yet."
            self.problems.append(warning("checkpoint-unprotected", [], evidence, "Save less often."))
        if self.saved and self.saved not in safe and not training.may_copy:
            evidence = f"The job was stopped before {self.saved.label} had a backup."
            self.problems.append(warning("checkpoint-unprotected", [], evidence, "`gapstrap sync` copies it."))
        if self.saved:
            self.problems += self._room_for_a_restart(self.saved)

    def _room_for_a_restart(self, save: Save) -> list[Finding]:
        """Warn now if a restart could not give every node the files that its ranks read."""
        engines = [file.version["engine"] for file in save.files if file.version["engine"]]
        is_sparing = any(engine["model_parallel"] == 1 and not engine["is_elastic"] for engine in engines if engine)
        is_sparing = is_sparing and size_of(save.files) > LARGEST_WHOLE
        files = [file for file in save.files if not (is_sparing and SHARD.search(file.path))]
        own = dict.fromkeys(self.disks.disk_of[host] for host in self.hosts)
        needs = {disk: size_of(file for file in files if disk not in file.folders) for disk in own}
        tight = [disk for disk, size in needs.items() if size > max(self.disks.surveys[disk]["room"], 0)]
        if not tight:
            return []
        evidence = f"A restart would need {needs[tight[0]] / 1e6:,.0f} MB more there, for the rest of {save.label}."
        return [warning("checkpoint-unprotected", tight, evidence, "Free that much space, or save to a shared folder.")]

    def _reserves(self, sealed: Sequence[Save]) -> dict[str, int]:
        """Return the bytes that each store must leave for the job's next save."""
        reserves = dict.fromkeys(self.disks.surveys, 0)
        newest = first_of_each_series(save for save in sealed if save.attempt)
        places = {self.disks.disk_of[host]: place for place, host in enumerate(self.hosts)}
        for disk, place in places.items():
            if self.disks.surveys[disk]["is_one_disk"]:
                reserves[disk] = size_of(f for save in newest for f in save.files if f.version["place"] == place)
        return reserves

    def _make_room(self, found: Catalogue, sealed: Sequence[Save]) -> bool:
        """Drop backups where the job's next save, or the backup of its newest, would not fit. Tell whether any went."""
        reserves, surveys = self._reserves(sealed), self.disks.surveys
        newest = [save for save in (self.saved, self.protected) if save]
        coming = self._targets(self._short(self.saved), {}) if self.saved else {}
        wanted = {disk: 2 * reserves[disk] + size_of(coming.get(disk, ())) for disk in surveys}
        chosen = tidy.evictions(found, {disk: wanted[disk] - surveys[disk]["store_room"] for disk in surveys}, newest)
        if not chosen:  # The job's own save comes before even the last good backup.
            tight = {disk: reserve - surveys[disk]["store_room"] for disk, reserve in reserves.items() if reserve}
            chosen = tidy.evictions(found, tight, ())
        if chosen:
            labels = {found.by_name[found.save_of[file.path]].label: 0 for files in chosen.values() for file in files}
            evidence = f"To leave room for the job, the backups of {name_list(list(labels))} were removed there."
            self.warnings.append(
                warning("disk-too-small", chosen, evidence, "Free some space, or keep fewer checkpoints.")
            )
        disposals = {disk: changes.disposal_of(backups=[file.id for file in files]) for disk, files in chosen.items()}
        return self._dispose(disposals)

    def _targets(self, files: Sequence[File], rooms: Mapping[str, int]) -> dict[str, list[File]]:
        """Give each file to the next disk after its own that lacks it, or if that has no room, to one after it."""
        ring, left = list(self.disks.surveys), dict(rooms)
        wanted: dict[str, list[File]] = {}
        for file in files:
            home = next(iter(file.folders or file.stores), ring[0])
            start = ring.index(home) + 1
            choices = [disk for disk in (*ring[start:], *ring[:start]) if disk not in file.stores]
            if len(file.disks) < 2 or not file.stores:
                choices = [disk for disk in choices if disk != home]
            elif home in choices:
                choices.insert(0, home)
            size = file.version["size"]
            disk = next((disk for disk in choices if left.get(disk, size) >= size), choices[0])
            if disk in left:
                left[disk] -= size
            wanted.setdefault(disk, []).append(file)
        return wanted

    def _protect(self, found: Catalogue, sealed: Sequence[Save], safe: Collection[Save], training: Training) -> bool:
        """Back up the newest save that needs it, or several small ones, or the loose files. Tell whether it tried."""
        now = clock.monotonic()
        waiting = [save for save in sealed if save not in safe and not save.emptied_by("user")]
        waiting = [save for save in waiting if save.id not in self._failures or self._failures[save.id].retry_at <= now]
        waiting.sort(key=lambda save: (save.id in self._failures, save is not self.saved))
        if not waiting:
            return self._protect_loose(found, training)
        batch = [waiting[0]]
        if batch[0] is not self.saved and batch[0].id not in self._failures:
            for save in waiting[1:_BATCH_SAVES]:
                if save.id not in self._failures and sum(size_of(s.files) for s in (*batch, save)) < _BATCH_BYTES:
                    batch.append(save)
        # Any other save must leave more room than `_make_room` asks for, or its backup would be dropped again.
        margin = 1 if batch[0] is self.saved else 3
        reserves = {disk: margin * size for disk, size in self._reserves(sealed).items()}
        failure = self._back_up(found, [file for save in batch for file in self._short(save)], reserves)
        if failure:
            for save in batch:
                self._note_failure(save, failure, len(batch) > 1)
        return True

    def _back_up(self, found: Catalogue, files: Sequence[File], reserves: Mapping[str, int]) -> Finding | None:
        rooms = {disk: survey["store_room"] - reserves[disk] for disk, survey in self.disks.surveys.items()}
        failures = self.disks.back_up(found.view, self._targets(files, rooms), reserves)
        return next((failure.finding for failure in failures.values()), None)

    def _note_failure(self, save: Save, finding: Finding, is_in_doubt: bool) -> None:
        """Put off the next try. A save that has failed in a batch is tried alone first."""
        count = self._failures[save.id].tries + 1 if save.id in self._failures else 0
        pause = 0 if is_in_doubt else min(_RETRY_SECONDS * 2**count, _LONGEST_RETRY_SECONDS)
        if finding.cause == "disk-too-small":
            fix = "Free some space there, or keep fewer checkpoints. The job goes on."
            finding = replace(finding, severity="warning", fix=fix)
            self.warnings.append(replace(finding, evidence=f"{save.label}: {finding.evidence}"))
        self._failures[save.id] = _Failure(finding, count, clock.monotonic() + pause)

    def _protect_loose(self, found: Catalogue, training: Training) -> bool:
        """Back up the job's pointers, and its other files once they lie still. Each version is tried once."""
        if len(self.disks.names) == 1:
            return False
        files = []
        for pointer in found.pointers.values():
            named = found.by_name.get(found.targets.of(pointer.version))
            if named and named.seal and not named.fresh and not pointer.removals:
                files.append(pointer)
        closed = [file for file in found.loose if file.version["attempt"] and file.is_whole and not file.is_folder]
        files += [file for file in closed if file.id in self._loose_seen or training.has_ended]
        self._loose_seen = {file.id for file in closed}
        files = [file for file in files if len(file.disks) == 1 and file.id not in self._loose_tried]
        self._loose_tried = {file.id for file in files} | (self._loose_tried & found.view.files.keys())
        if files:
            sealed = [save for save in found.saves if save.seal]
            self._back_up(found, files, {disk: 3 * size for disk, size in self._reserves(sealed).items()})
        return bool(files)


def _is_saved_over(save: Save) -> bool:
    """Tell whether the job's next save will probably go to the same name."""
    if save.seal and save.seal["is_rewrite"] and save.seal["serial"] > 2:
        return True
    return not save.is_numbered and (bool(save.attempt) or save.is_of_a_framework)
