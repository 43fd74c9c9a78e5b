"""Tells the failures that are root causes from those that only followed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Callable, NamedTuple

from ...module_utils.findings.catalogue.model import LAST_RESORT, PROBABLE, SURE
from ...module_utils.findings.catalogue.resources import TIME_IS_UP
from ...module_utils.findings.causes import CAUSES
from .line_kinds import Kind
from .lines import LogLine
from .matching import Sighting, compiled
from .timeline import FailureLine
from .tracebacks import TRACEBACK

HostOf = Callable[[LogLine], str]
_RANK = {cause: rank for rank, cause in enumerate(CAUSES)}
_MOST_ERRORS_WEIGHED = 100
_CRASH = r"(return code =|exitcode:) -(?!6|15)|Segmentation fault|on signal (?!6|15)"
_SIGNAL = r"(return code =|exitcode ?:) -\d|Segmentation fault|(on|with|from) signal (\d|SIG)"
LOST_PEER = (
    r"[Cc]onnection (reset|closed) by (remote )?peer|remote process exited|ncclRemoteError|"
    r"was likely closed|[Ff]ailed to recv|Rendezvous(Closed|Connection)Error|(Dist\w+|Runtime)Error.*Broken pipe|"
    r"Call to (recv|send) .*Broken pipe|\] Socket (unexpectedly )?closed"
)


class Explanation(NamedTuple):
    """The failures, sorted into root causes, unknown errors and symptoms."""

    roots: list[list[Sighting]]
    """The sightings of each root cause, the likeliest first."""
    alternatives: list[str]
    """Other causes that fit the lines of the first."""
    unknown: list[FailureLine]
    """Errors that no cause accounts for."""
    symptoms: list[LogLine]
    advice: str
    """The next step for an error that is known to say too little."""


def by_cause(sightings: Iterable[Sighting]) -> list[list[Sighting]]:
    """Group the sightings by cause, in the order in which the causes first appear."""
    groups: dict[str, list[Sighting]] = {}
    for sighting in sightings:
        groups.setdefault(sighting.cause, []).append(sighting)
    return list(groups.values())


def by_rank(sightings: Iterable[Sighting]) -> list[list[Sighting]]:
    """Group the sightings by cause, in the order of the catalogue."""
    return sorted(by_cause(sightings), key=lambda group: _RANK[group[0].cause])


def explain(failures: Sequence[FailureLine], hints: Sequence[Sighting], host_of: HostOf) -> Explanation:
    """Sort out the failures. They are in the order of the logs, and there is at least one."""
    errors = [failure for failure in failures if failure.is_unknown_error]
    weighed = errors[:_MOST_ERRORS_WEIGHED]
    candidates = [failure for failure in failures if _is_independent(failure, weighed, host_of)]
    roots, alternatives = _roots(_without_aftermath(candidates, failures), hints)
    advice = ""
    if roots:
        unknown = _on_other_hosts(errors, roots, host_of)
    elif errors:
        unknown = errors
    else:
        unknown = [_most_telling(failures)]
        if vague := next((hint.sign for hint in hints if hint.cause == "unknown"), None):
            alternatives = list(vague.alternatives)
            advice = vague.fix
    quoted = {line.place for group in roots for item in group for line in (item.line, *item.support)}
    quoted |= {failure.line.place for failure in unknown}
    symptoms = [item.line for item in failures if item.line.place not in quoted and has_message(item)]
    causes = {group[0].cause for group in roots}
    alternatives = [cause for cause in dict.fromkeys(alternatives) if cause not in causes]
    return Explanation(roots, alternatives, unknown, symptoms, advice)


def _on_other_hosts(errors: Sequence[FailureLine], roots: list[list[Sighting]], host_of: HostOf) -> list[FailureLine]:
    """Return the errors that are known to come from hosts without a root cause."""
    hosts = {host_of(item.line) for group in roots for item in group}
    if "" in hosts:
        return []
    return [error for error in errors if host_of(error.line) not in {"", *hosts}]


def _is_independent(failure: FailureLine, errors: Sequence[FailureLine], host_of: HostOf) -> bool:
    """Tell whether none of the unknown errors can have caused the failure.

    Logs may be joined in any order, so what mostly follows a peer's death yields to any error of another host.
    """
    line = failure.line
    sign = failure.sighting.sign if failure.sighting else None
    if sign and sign.weight == SURE:
        return True
    is_second_hand = not sign or sign.victim or sign.weight == LAST_RESORT
    is_detail = sign and sign.weight == PROBABLE and failure.kind in (None, Kind.DETAIL)
    for error in errors:
        other = error.line
        # NCCL says which CUDA call failed after some rank has said that one did.
        if is_detail and "unhandled cuda error" in other.message:
            continue
        if other.source == line.source and other.number < line.number:
            return False
        if is_second_hand and (other.source != line.source or host_of(other) not in ("", host_of(line))):
            return False
    return True


def _without_aftermath(candidates: list[FailureLine], failures: Sequence[FailureLine]) -> list[FailureLine]:
    """Drop the signals and the lost connections that another of the `failures` has brought about.

    Launchers signal the ranks that are left when one fails, and a rank that crashes resets its connections.
    A job that has failed may also hang until the scheduler ends it.
    """
    is_after_crash = has_crashed(failures)
    first = next((item for item in failures if has_message(item) or _has_exit_code(item) or item.sighting), None)

    def is_aftermath(failure: FailureLine) -> bool:
        sighting = failure.sighting
        if first and _has_hung(first, failure):
            return True
        if not sighting or sighting.sign.weight != LAST_RESORT:
            return False
        if sighting.cause in ("link-down", "node-lost"):
            return is_after_crash
        if sighting.cause != "killed-from-outside" or not first:
            return False
        # A launcher reports the first rank that died, whose peers may have noticed before it.
        if compiled(LOST_PEER).search(first.line.message) and " -15" in failure.line.message:
            return False
        began_with_signal = first.sighting and first.sighting.cause == "killed-from-outside"
        return not began_with_signal

    return [failure for failure in candidates if not is_aftermath(failure)]


def _has_hung(first: FailureLine, later: FailureLine) -> bool:
    """Tell whether the job failed with `first`, and then hung until the time limit that `later` reports."""
    if not first.may_be_root or first.line.source != later.line.source:
        return False
    # The limit itself kills peers, and a rank may log their loss before the scheduler writes its line.
    if compiled(LOST_PEER).search(first.line.message):
        return False
    return any(word in later.line.message for word in TIME_IS_UP)


def has_crashed(failures: Iterable[FailureLine]) -> bool:
    """Tell whether a process has died of a signal other than those with which it aborts or is asked to end."""
    return any(compiled(_CRASH).search(failure.line.message) for failure in failures)


def was_signalled(failures: Iterable[FailureLine]) -> bool:
    """Tell whether a process has died of any signal."""
    return any(compiled(_SIGNAL).search(failure.line.message) for failure in failures)


def _has_exit_code(failure: FailureLine) -> bool:
    return bool(compiled(rf"(return code =|exitcode:|exit code) [1-9]\b|{_CRASH}").search(failure.line.message))


def _roots(candidates: Sequence[FailureLine], hints: Sequence[Sighting]) -> tuple[list[list[Sighting]], list[str]]:
    """Return the sightings of each root cause, and the other causes that fit the first.

    Every sure cause is a root. Of less sure ones only the first is. A hint that explains the first takes its place.
    """
    seen = [failure.sighting for failure in candidates if failure.sighting]
    best = min((item.sign.weight for item in seen), default=LAST_RESORT)
    strongest = [item for item in seen if item.sign.weight == best]
    roots = by_rank(strongest) if best == SURE else by_cause(strongest)[:1]
    alternatives = []
    if roots:
        top = roots[0][0]
        alternatives = [top.cause, *top.sign.alternatives]
    is_probable = best <= PROBABLE
    lines = [item.line for item in roots[0]] if is_probable else [failure.line for failure in candidates]
    explaining = by_rank(_explaining(hints, lines))
    if not explaining:
        return roots, alternatives
    first = explaining[0]
    if roots and roots[0][0].cause == first[0].cause:
        return [[*first, *roots[0]], *roots[1:]], alternatives
    others = [*(group[0].cause for group in explaining[1:]), *first[0].sign.alternatives]
    if is_probable:
        others += alternatives
    return [first, *roots[1:]], [cause for cause in others if CAUSES[cause].check]


def _explaining(hints: Iterable[Sighting], lines: Sequence[LogLine]) -> Iterator[Sighting]:
    """Yield the hints that explain one of the lines, each with that line added to its support."""
    explained: dict[str, LogLine | None] = {"": None}
    for hint in hints:
        pattern = hint.sign.explains
        if pattern not in explained:
            explained[pattern] = next((line for line in lines if compiled(pattern).search(line.message)), None)
        if line := explained[pattern]:
            yield hint._replace(support=(*hint.support, line))


def has_message(failure: FailureLine) -> bool:
    """Tell whether the line says what went wrong. An exit does not, and nor does the line that announces an error."""
    return failure.kind is not Kind.EXIT and not failure.line.message.endswith((f"{TRACEBACK}:", "Error'"))


def _most_telling(failures: Sequence[FailureLine]) -> FailureLine:
    """Choose the failure to quote where no process has an error of its own.

    A crash says more than the peers that it cut off, and those say more than exits.
    """

    def order(failure: FailureLine) -> int:
        message = failure.line.message
        if compiled(_CRASH).search(message):
            return 0
        if has_message(failure) and "SignalException" not in message:
            return 1
        if not compiled(r"Killing subprocess|death signal|Traceback").search(message):
            return 2
        return 3

    return min(failures, key=order)
