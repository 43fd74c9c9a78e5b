"""What `gapstrap up` prints."""

import re

from playbooks.conftest import Site


def test_a_first_run_is_a_line_a_phase_then_the_verdict_and_the_next_step(tmp_path):
    lines = Site(tmp_path).create(6).gapstrap("up").output.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["preflight", "access", "pdsh"]
    assert lines[-2].startswith("OK")
    assert "deepspeed" in lines[-1] or "gapstrap" in lines[-1]
    assert len(lines) < 30


def test_the_longest_name_of_a_phase_keeps_the_seconds_in_one_column(bare):
    bare.make_bundle(more=["os/nfs-common_1_all.deb", "os/nfs-kernel-server_1_all.deb"])
    options = ("--tags", "shared_folder", "-egapstrap_shared_folder=/shared")
    for run in (bare.gapstrap("up", *options), bare.play("site", *options)):
        rows = re.findall(r"(?m)^(?:\w+|in all) +[\d.]+ s\b", run.output)
        assert "shared_folder" in run.output
        assert len(set(map(len, rows))) == 1


def test_a_failure_shows_its_finding_once(bare):
    bare.change("n2", down=True)
    output = bare.gapstrap("up", code=2).output
    assert (output.count("No route to host"), "TASK" in output) == (1, False)
    assert output.splitlines()[-1].startswith("FAILED")


def test_v_gives_ansibles_own_output(ready):
    assert "PLAY RECAP" in ready.gapstrap("up", "--tags", "hosts", "-v").output
