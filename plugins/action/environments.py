"""Show the cluster's environments and choose which go, once for all hosts; and then `remove` those from each node."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..plugin_utils.adapter.action import SKIPPED, Action, TaskResult
from ..plugin_utils.adapter.store import Store
from ..plugin_utils.phases.state import PLAN, PROBES
from ..plugin_utils.software import housekeeping

_DOOMED: Store[list[str]] = Store("doomed")
_KEEP_TOOLCHAINS: Store[bool] = Store("keep-toolchains")


class ActionModule(Action):
    def act(self, args: Mapping[str, Any]) -> TaskResult:
        if args.get("remove"):
            if not (_DOOMED[""] or self.variable("environments_prune")):
                return SKIPPED
            order = {"environments": _DOOMED[""], "keep_toolchains": _KEEP_TOOLCHAINS[""]}
            result = self.node.call("environments", {"prefix": PLAN[""].cluster["prefix"], **order})
            if result["changed"] and not self.check_mode:
                self.show_for_host(f"{result['freed'] / 1e9:.1f} GB came free")
            return result
        nodes = {host: facts for host in self.play.hosts if (facts := PROBES[host].facts)}
        found, asked = housekeeping.survey(nodes), [str(name) for name in self.variable("environments_remove")]
        doomed, findings = housekeeping.to_remove(found, asked, self.variable("environments_prune"))
        self.show(housekeeping.table(found, len(nodes), doomed))
        self.report(findings, "Nothing was removed.")
        # A job's release of gapstrap needs its Python on every node, also on a spare where nothing runs yet.
        may_have_jobs = any(facts["jobs"] for facts in nodes.values()) or len(nodes) < PLAN[""].cluster["size"]
        if doomed and may_have_jobs:
            self.show("The toolchains stay, since a job may need them. Prune all nodes again when no job runs.")
        _KEEP_TOOLCHAINS.put(may_have_jobs)
        _DOOMED.put(doomed)
        return {}
