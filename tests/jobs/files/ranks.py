"""A script with torch alone. It steps until /tmp/NAME.end exists, and misbehaves as the file /tmp/NAME.do says."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

arguments = [word for word in sys.argv[1:] if not word.startswith("--local_rank=")]
dist.init_process_group("gloo")
rank, order = dist.get_rank(), Path(f"/tmp/{arguments[0]}.do")
print("ARGUMENTS", json.dumps([rank, dist.get_world_size(), arguments[1:], os.environ.get("SITE_NAME")]), flush=True)


def save(*_):
    time.sleep(3)
    print("SAVED", flush=True)
    sys.exit(143)


def read_batch():
    while order.exists():
        time.sleep(0.5)


def evaluate():
    while order.exists():
        torch.nn.Linear(64, 64)(torch.randn(64, 64)).sum().backward()


signal.signal(signal.SIGTERM, signal.SIG_IGN if "stubborn" in arguments else save)
if "stubborn" in arguments:
    subprocess.Popen(["setsid", "sleep", "9999"])
step, is_over = 0, torch.zeros(1)
while not is_over.item():
    step += 1
    if order.exists():
        {"hang": read_batch, "evaluate": evaluate, "raise": lambda: {}["labels"]}[order.read_text().strip()]()
    is_over[0] = os.path.exists(f"/tmp/{arguments[0]}.end")
    dist.all_reduce(is_over)
    if rank == 0:
        print(f"step {step} loss {1 / step:.4f}", flush=True)
    time.sleep(0.2)
print("FINISHED", flush=True)
