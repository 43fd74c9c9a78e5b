"""The first phase: one call reads a node. Each obstacle becomes a finding, and all are reported together."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils.findings.finding import Finding, error
from ...module_utils.runtime.commands import tail
from ...module_utils.runtime.hashing import short_id
from ..adapter import own_access
from ..adapter.action import Action
from ..adapter.results import Failure, access_finding
from ..cluster import settings
from ..cluster.membership import members
from ..cluster.probe import Probe
from ..cluster.variables import spelling_findings, unknown_variables, value_problems
from .state import NEW_PROBES, PROBES


def is_current(probe: Probe | None, play: str, wanted: settings.Settings) -> bool:
    return bool(probe and probe.play == play and probe.settings == wanted)


def probe(action: Action) -> bool:
    """Returns whether there was anything to do. A role with variables of its own gets a plan made with those."""
    host, wanted, earlier = action.host, settings.read(action.variable), PROBES.get(action.host)
    if is_current(earlier, action.play_name, wanted):
        return False
    problems = dict.fromkeys([*action.variable.problems, *wanted.problems])
    typos = [error("variable-invalid", [host], problem) for problem in problems]
    typos += spelling_findings(host, unknown_variables(action.variable_names, settings.OPTIONS))
    PROBES.put(replace(_read(action, wanted), typos=typos), host)
    NEW_PROBES.put(True)
    return True


def _read(action: Action, wanted: settings.Settings) -> Probe:
    host, node, play = action.host, action.node, action.play
    cluster, in_play = members(play.groups), set(play.hosts)
    args = {**wanted.for_probe, "local": node.is_local, "image": play.bakes_image}
    args.update(recall=[host, *(name for name in cluster if name not in in_play)], members_id=short_id(sorted(cluster)))
    result, findings = node.run("probe", args), list[Finding]()
    if isinstance(result, Failure):
        found = Probe(play.name, wanted, bare=result.bare, findings=findings)
        findings += [error("variable-invalid", [host], text) for text in value_problems("", wanted.prefix, [])]
        findings += [] if result.bare else [access_finding(host, result)]
    else:
        found = Probe(play.name, wanted, facts=result.data["node"], findings=findings)
        loses_key = not (play.bakes_image or node.is_local) and own_access.loses_key(
            cluster, result.data["node"]["users"]
        )
        if loses_key and not node.gets_in_without_mesh_key():
            found = replace(found, needs_mesh_key=True)
    if (machine := found.facts or found.bare) and not machine["root"]:
        findings.append(error("sudo-unavailable", [host], tail(node.access.sudo_error, 3) or "become is off."))
    return found
