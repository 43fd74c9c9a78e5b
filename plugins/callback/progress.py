"""The output of `gapstrap up`, `push`, `reset` and `rollback`."""

from __future__ import annotations

import os
import shutil
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from ansible.plugins.callback import CallbackBase

from ..module_utils.findings.finding import name_list, printable
from ..plugin_utils.adapter.action import NEWS, OUTPUT, QUIET
from ..plugin_utils.adapter.events import TaskEnd, phase_of, read_result

DOCUMENTATION = """
name: progress
type: stdout
short_description: One line for each phase, then the findings, the verdict and the next step
description: The C(gapstrap) command turns it on, unless it is given C(-v).
author: gapstrap
extends_documentation_fragment: [result_format_callback]
"""
_MOST_HOSTS_APART = 8
_FIRST_NEWS_SECONDS = 30
_NEXT = {
    "site": "Next: gapstrap verify -i INVENTORY",
    "push": "Next, on a node, in that folder: gapstrap run train.py",
    "reset": "To set the nodes up again: gapstrap up -i INVENTORY",
}


@dataclass
class Phase:
    name: str = ""
    start: float = field(default_factory=time.monotonic)
    has_work: bool = False
    changed: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    next_news: float = _FIRST_NEWS_SECONDS

    def line(self, words: str) -> str:
        return f"{self.name:<13}{time.monotonic() - self.start:5.0f} s  {words}".rstrip()


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "gapstrap.cluster.progress"

    def __init__(self) -> None:
        super().__init__()
        self.phase, self.lock, self.is_terminal = Phase(), threading.Lock(), os.isatty(1)
        self.texts: dict[tuple[str, str | None], list[str]] = {}
        """What is to be said at the end, each with the hosts that it is about."""
        self.verdict, self.next_step, self.only_looks = "", _NEXT.get(os.environ.get(QUIET, ""), ""), False

    def v2_playbook_on_start(self, playbook: Any) -> None:
        threading.Thread(target=self._keep_live, daemon=True).start()

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        self.only_looks = self.only_looks or bool(task.check_mode)
        if (name := phase_of(task, self.phase.name)) != self.phase.name:
            self._turn_to(name)

    def v2_runner_on_ok(self, result: Any) -> None:
        self._note(read_result(result))

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        end = self._note(read_result(result))
        if not ignore_errors:
            self.phase.failed.add(end.host)
            message = printable(str(end.data.get("msg", "")))
            if message != self.verdict:
                # A task that runs once speaks for all nodes, and a finding names its own.
                is_general = message.startswith("ERROR ") or end.action.endswith(
                    (".plan", "_inventory", "_check", "_listing", "driver_report")
                )
                self.texts.setdefault((message, "red"), []).extend([] if is_general else [end.host])

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_failed(result, ignore_errors=read_result(result).action.endswith("nic_reach"))

    def v2_on_file_diff(self, result: Any) -> None:
        end = read_result(result)
        if end.data.get("changed") and (text := self._get_diff(end.data.get("diff") or [])):
            with self.lock:
                self._say(f"{end.host}:\n{text.rstrip()}")

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._turn_to("")
        for (text, colour), hosts in self.texts.items():
            groups = [[host] for host in sorted(hosts)] if len(hosts) <= _MOST_HOSTS_APART else [sorted(hosts)]
            for line in [f"{name_list(group)}: {text}" for group in groups] or [text.rstrip()]:
                self._say(line, colour)
        if failed := bool(stats.failures or stats.dark):
            self._say(f"\n{self.verdict or 'FAILED. Mend what is named above, and run again. -v shows more.'}", "red")
        elif self.verdict:
            self._say(f"\n{self.verdict}", "green" if self.verdict.startswith("OK") else "yellow")
        else:
            self._say("\nChecked. Nothing was changed." if self.only_looks else "\nDone.", "green")
        if self.next_step and not (failed or self.only_looks):
            self._say(self.next_step)

    def _note(self, end: TaskEnd) -> TaskEnd:
        self.phase.has_work = True
        self.phase.changed.update([end.host] if end.data.get("changed") else [])
        for text, colour, is_for_host in end.data.get(OUTPUT, ()):
            self.texts.setdefault((str(text), colour), []).extend([end.host] if is_for_host else [])
        if "next" in end.data:
            self.verdict, self.next_step = printable(end.data["msg"]), end.data["next"]
        return end

    def _turn_to(self, name: str) -> None:
        with self.lock:
            ended, self.phase = self.phase, Phase(name)
            NEWS.drop()
            if ended.name and ended.has_work:
                count = len(ended.changed)
                changed = f"{'would change' if self.only_looks else 'changed'} {count} node{'s' * (count > 1)}"
                self._say(ended.line("failed" if ended.failed else changed if count else "ok"))

    def _say(self, text: str, colour: str | None = None) -> None:
        if self.is_terminal:
            os.write(1, b"\r\033[K")
        self._display.display(text, color=colour)

    def _keep_live(self) -> None:
        """On a terminal one line is redrawn. Into a file, a long phase gets a line each time that its age doubles."""
        while True:
            time.sleep(0.5)
            with self.lock:
                phase = self.phase
                if phase.name and self.is_terminal:
                    line = phase.line(NEWS.get() or "")[: shutil.get_terminal_size().columns - 1]
                    os.write(1, f"\r\033[K{line}\r".encode())
                elif phase.name and time.monotonic() - phase.start > phase.next_news:
                    phase.next_news *= 2
                    os.write(1, f"{phase.line(NEWS.get() or '...')}\n".encode())
