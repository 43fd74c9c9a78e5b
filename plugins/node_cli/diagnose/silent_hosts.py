"""Blames a host for what its log lacks, where the errors are all those of the peers that have missed it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ...module_utils.findings.catalogue.collectives import PEER_ENDED
from ...module_utils.findings.catalogue.model import CLUE, LAST_RESORT, Sign
from .hosts import HostMap
from .launchers import GAPSTRAP, Launch
from .matching import Sighting
from .root_causes import LOST_PEER, has_crashed, has_message
from .timeline import FailureLine

_ABORT = r"(return code =|exitcode ?:) -6\b|^tasks? [\d,-]+: Aborted|on signal 6\b"
_ABORT_FIX = (
    "A rank there has aborted with no message, and its peers have only lost it. "
    "With PYTHONFAULTHANDLER=1 in ~/.deepspeed_env it prints where."
)
_NOT_ALL_CAME = r"waiting for clients|client socket has timed out|Timed out initializing process group"
_LOGIN_FIX = (
    "Try `ssh {host} true` on the head. If it hangs, look on that node for a home folder on a dead file server, "
    "and for a login script that waits."
)


def sightings(failures: Sequence[FailureLine], host_map: HostMap, launch: Launch) -> Iterator[Sighting]:
    """Yield a sighting for a host that has never begun, whose rank has aborted in silence, or whose log just stops."""
    is_supervised = GAPSTRAP in launch.launchers  # It has asked the nodes, which tells more.
    if not is_supervised:
        yield from _never_begun(failures, host_map)
    lost = next((failure for failure in failures if re.search(LOST_PEER, failure.line.message)), None)
    if not lost or has_crashed(failures) or any(failure.may_be_root for failure in failures):
        return
    with_errors = _hosts_of(filter(has_message, failures), host_map)
    for failure in failures:
        if re.search(_ABORT, failure.line.message) and host_map.host_of(failure.line) not in {"", *with_errors}:
            cause = "unknown" if lost.is_after_steps else "launch-failed"
            yield Sighting(cause, Sign(LAST_RESORT, (), fix=_ABORT_FIX), failure.line, {})
            return
    with_failures = _hosts_of(failures, host_map)
    stopped = [host for host in host_map.hosts if host not in with_failures]
    if len(stopped) != 1 or "" in with_failures or is_supervised:
        return
    # A launched host with no line at all may have been cut out of an excerpt.
    if host_map.has_printed(stopped[0]) or not host_map.launched:
        sign = Sign(LAST_RESORT, (), alternatives=("host-oom", "link-down"), victim=True, fix=PEER_ENDED)
        yield Sighting("node-lost", sign, lost.line, {"host": stopped[0]}, (), f"{stopped[0]} has logged no failure.")


def _never_begun(failures: Sequence[FailureLine], host_map: HostMap) -> Iterator[Sighting]:
    """Yield a clue for each launched host without a line, if the others have begun and waited for it."""
    waited = next((failure for failure in failures if re.search(_NOT_ALL_CAME, failure.line.message)), None)
    if not waited or not host_map.has_launchers_lines:
        return
    sign = Sign(CLUE, (), explains=_NOT_ALL_CAME, alternatives=("node-lost",), victim=True, fix=_LOGIN_FIX)
    for host in host_map.launched:
        if not host_map.has_printed(host):
            remark = f"No line has come from {host}, so its launcher has never begun."
            yield Sighting("ssh-unreachable", sign, waited.line, {"host": host}, (), remark)


def may_hide_a_lost_node(failures: Sequence[FailureLine], host_map: HostMap, launch: Launch) -> bool:
    """Tell whether a timeout in training may be for a node that is gone: not every node is known to have failed."""
    nodes = launch.nodes(len(host_map.hosts))
    if GAPSTRAP in launch.launchers or nodes == "one" or not any(failure.is_after_steps for failure in failures):
        return False
    return len(host_map.hosts) < 2 or not _hosts_of(failures, host_map).issuperset(host_map.hosts)


def _hosts_of(failures: Iterable[FailureLine], host_map: HostMap) -> set[str]:
    """Return the hosts that printed the failures, with "" for those of no known host."""
    return {host_map.host_of(failure.line) for failure in failures}
