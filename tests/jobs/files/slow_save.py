"""A script that does not handle SIGTERM, and whose rank 0 takes long to save while the others wait."""

import os
import sys
import time
from pathlib import Path

import torch.distributed as dist

dist.init_process_group("gloo")
folder, rank = Path(sys.argv[-1], "step_1"), dist.get_rank()
folder.mkdir(parents=True, exist_ok=True)
with (folder / f"rank{rank}.bin").open("wb") as stream:
    print("SAVING", os.environ.get("WANDB_RUN_ID"), flush=True)
    for _ in range(1 if rank else 40):
        stream.write(os.urandom(1 << 20))
        stream.flush()
        time.sleep(1)
while True:
    dist.barrier()
    time.sleep(1)
