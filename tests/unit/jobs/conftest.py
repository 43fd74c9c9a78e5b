import os
import shutil
import tempfile

import pytest
from unit.jobs.sim import cluster


@pytest.fixture(scope="module")
def simulation():
    """A folder for simulated clusters, in memory where the machine has room for that."""
    top = tempfile.mkdtemp(prefix="gapstrap-test-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", top)
        cluster.install(patch, top)
        yield top
    shutil.rmtree(top)
