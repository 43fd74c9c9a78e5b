"""Record what real checkpoint saves leave on each node's disk, as NAME.json beside this file. Run it by hand:

    python3 -m venv /tmp/layouts-venv
    /tmp/layouts-venv/bin/pip install torch==2.13.0 deepspeed==0.20.3 transformers accelerate peft safetensors numpy
    /tmp/layouts-venv/bin/python tests/unit/jobs/layouts/record.py [NAME ...]

Each rank stands for a node with a local disk: it has its own working directory and LOCAL_RANK=0, and saves to `ck`.

A recording holds `versions`, `ranks` and `saves`. A save has the `name` of its top folder or file, and the `files` that
it created or changed, in the order of their last writes across the ranks. Each has a `rank` and a `path` below `ck`,
and either `"folder": true`, for a folder that this rank left empty, or a `size` and `data`. The data is base64 of zlib
of the bytes, or null where the text is upstream's own.
"""

import base64
import contextlib
import functools
import importlib.metadata
import io
import json
import multiprocessing
import multiprocessing.connection
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as distcp
from accelerate import Accelerator, DeepSpeedPlugin, PartialState
from accelerate.utils import DistributedType
from deepspeed.pipe import LayerSpec, PipelineModule
from peft import LoraConfig, get_peft_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

HERE = Path(__file__).resolve().parent
PACKAGES = ("torch", "deepspeed", "transformers", "accelerate", "peft", "safetensors", "numpy")
UPSTREAM = {"zero_to_fp32.py", "zero_to_torch.py", "README.md"}
STEPS = (10, 20)
ADAM = {"type": "Adam", "params": {"lr": 0.01, "torch_adam": True}}
TICK = 0.012  # Longer than a tick of the clock that stamps files.


class Disk:
    """One rank's `ck`, and what each save did to it."""

    def __init__(self, rank):
        self.rank, self.seen, self.saves = rank, {}, []

    def saved(self, name):
        if dist.is_initialized():
            dist.barrier()
        files = []
        for path in sorted(Path("ck").rglob("*")):
            written = path.stat().st_mtime_ns
            if self.seen.get(path) == written or (path.is_dir() and any(path.iterdir())):
                continue
            self.seen[path] = written
            entry = {"rank": self.rank, "path": str(path.relative_to("ck")), "written": written}
            if path.is_dir():
                entry["folder"] = True
            else:
                entry |= {"size": path.stat().st_size, "data": None if path.name in UPSTREAM else packed(path)}
            files.append(entry)
        self.saves.append({"name": name, "files": files})


def packed(path):
    data = text = path.read_bytes()
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            text += b"".join(map(archive.read, archive.namelist()))
    paths = (tempfile.gettempdir(), sys.prefix, sys.base_prefix, HERE.parents[3], Path.home())
    words = [re.escape(f"{item}/") for item in paths] + [rf"\b{re.escape(socket.gethostname())}\b"]
    if found := re.search("|".join(words).encode(), text):
        raise ValueError(f"{path} holds {found[0]!r}, which belongs to this machine")
    return base64.b64encode(zlib.compress(data, 9)).decode()


def space_out_writes():
    """Files written within one tick have one mtime, which would lose their order."""
    save = torch.save

    def spaced(*args, **kwargs):
        time.sleep(TICK)
        save(*args, **kwargs)
        time.sleep(TICK)

    def on_event(event, args):
        if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR):
            time.sleep(TICK)

    torch.save = spaced
    sys.addaudithook(on_event)


def small_model():
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 8))


def loss_of(model, dtype=torch.float32):
    inputs = torch.randn(4, 8, dtype=dtype)
    return (model(inputs) - inputs).square().mean()


def zero_config(stage, **more):
    buckets = {"reduce_bucket_size": 100_000, "allgather_bucket_size": 100_000}
    return {"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": stage, **buckets, **more}}


def saving_steps(step):
    """Call step() for each step of training, and yield the numbers of those that end in a save."""
    for number in range(1, STEPS[-1] + 1):
        step()
        if number in STEPS:
            yield number


def trained(model, optimizer, backward=torch.Tensor.backward):
    def step():
        backward(loss_of(model))
        optimizer.step()
        optimizer.zero_grad()

    return saving_steps(step)


def zero(disk, stage, bf16=False, **more):
    model = small_model()
    config = zero_config(stage, **more) | {"optimizer": ADAM, "bf16": {"enabled": bf16}}
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]

    def step():
        engine.backward(loss_of(engine, torch.bfloat16 if bf16 else torch.float32))
        engine.step()

    for number in saving_steps(step):
        engine.save_checkpoint("ck")
        disk.saved(f"global_step{number}")


def pipeline(disk):
    deepspeed.init_distributed("gloo")
    layers = [LayerSpec(torch.nn.Linear, 8, 8) for _ in range(4)]
    model = PipelineModule(layers, num_stages=2, loss_fn=torch.nn.MSELoss())
    config = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2, "optimizer": ADAM}
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
    batches = ((inputs, inputs) for inputs in torch.randn(2 * STEPS[-1], 4, 8))
    for number in saving_steps(lambda: engine.train_batch(batches)):
        engine.save_checkpoint("ck")
        disk.saved(f"global_step{number}")


def universal(disk):
    """The conversion alone, of a ZeRO-2 save that is gathered on rank 0."""
    zero(disk, 2)
    name = f"global_step{STEPS[-1]}"
    if disk.rank == 0:
        shutil.copytree(f"../1/ck/{name}", f"ck/{name}", dirs_exist_ok=True)
    disk.saved(name)
    disk.saves.clear()
    if disk.rank == 0:
        command = [sys.executable, "-m", "deepspeed.checkpoint.ds_to_universal"]
        command += ["--input_folder", f"ck/{name}", "--output_folder", f"ck/{name}_universal"]
        subprocess.run([*command, "--num_extract_workers", "1", "--num_merge_workers", "1"], check=True)
    disk.saved(f"{name}_universal")


def trainer(disk, stage=2, lora=False, **more):
    class Record(TrainerCallback):
        def on_save(self, args, state, control, **_):
            disk.saved(f"checkpoint-{state.global_step}")

    tokens = {"vocab_size": 16, "n_positions": 8, "bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(n_embd=4, n_layer=1, n_head=1, **tokens))
    if lora:
        model = get_peft_model(model, LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))
    settings = TrainingArguments(
        "ck",
        max_steps=STEPS[-1],
        save_steps=STEPS[0],
        logging_steps=STEPS[0],
        per_device_train_batch_size=4,
        deepspeed=zero_config(stage) if stage else None,
        disable_tqdm=True,
        **more,
    )
    data = [{"input_ids": row, "labels": row} for row in torch.randint(16, (200, 8))]
    Trainer(model, settings, train_dataset=data, callbacks=[Record()]).train()


def accelerate(disk, stage=None):
    accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=zero_config(stage)) if stage else None)
    model = small_model()
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    for number in trained(model, optimizer, accelerator.backward):
        accelerator.save_state(f"ck/checkpoint-{number}")
        disk.saved(f"checkpoint-{number}")


def distributed_checkpoint(disk):
    model = fully_shard(small_model(), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    for number in trained(model, torch.optim.Adam(model.parameters())):
        distcp.save({"model": model.state_dict(), "step": number}, checkpoint_id=f"ck/step_{number}")
        disk.saved(f"step_{number}")


def torch_save(disk, pattern, **options):
    model = torch.nn.parallel.DistributedDataParallel(small_model())
    optimizer = torch.optim.Adam(model.parameters())
    for number in trained(model, optimizer):
        path = Path("ck", pattern.format(step=number, rank=disk.rank))
        if disk.rank == 0 or "{rank}" in pattern:
            path.parent.mkdir(parents=True, exist_ok=True)
            state = {"step": number, "model": model.module.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, path, **options)
        disk.saved(path.parts[1])


LAYOUTS = {
    "zero2": functools.partial(zero, stage=2),
    "zero1": functools.partial(zero, stage=1),
    "zero3": functools.partial(zero, stage=3),
    "zero0": functools.partial(zero, stage=0),
    "zero2_bf16": functools.partial(zero, stage=2, bf16=True),
    "zero2_elastic": functools.partial(zero, stage=2, elastic_checkpoint=True),
    "trainer": trainer,
    "trainer_lora": functools.partial(trainer, lora=True),
    "trainer_ddp": functools.partial(trainer, stage=None),
    "trainer_only_model": functools.partial(trainer, save_only_model=True),
    "accelerate": accelerate,
    "accelerate_deepspeed": functools.partial(accelerate, stage=2),
    "distcp": distributed_checkpoint,
    "torch_save": functools.partial(torch_save, pattern="checkpoint_{step}.pth.tar"),
    "torch_save_ranks": functools.partial(torch_save, pattern="step_{step}/rank{rank}.pt"),
    "torch_save_legacy": functools.partial(torch_save, pattern="step{step}.pt", _use_new_zipfile_serialization=False),
    "pipeline": pipeline,
    "universal": universal,
}


def run_rank(name, rank, ranks, top):
    (top / str(rank)).mkdir()
    os.chdir(top / str(rank))
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK="0", LOCAL_WORLD_SIZE="1", LOCAL_SIZE="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # Ranks on separate nodes share no memory, so there is no need to compile the op for it.
    importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None
    # Without this, accelerate does not see ranks that have no GPU.
    PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_CPU)
    dist.init_process_group("gloo", init_method=f"file://{top}/store", rank=rank, world_size=ranks)
    space_out_writes()
    disk = Disk(rank)
    LAYOUTS[name](disk)
    Path("saves.json").write_text(json.dumps(disk.saves))
    dist.barrier()


def record(name):
    ranks = 4 if name == "pipeline" else 2
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        top, running = Path(folder), {}
        for rank in range(ranks):
            # A fork has the imports already, and none of the state that an earlier layout left in the frameworks.
            process = multiprocessing.get_context("fork").Process(target=run_rank, args=(name, rank, ranks, top))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            running[process.sentinel] = process
        while running:
            ended = multiprocessing.connection.wait(running, timeout=120)
            if not ended:
                return False
            process = running.pop(ended[0])
            process.join()
            if process.exitcode:
                return False
        disks = [json.loads((top / str(rank) / "saves.json").read_text()) for rank in range(ranks)]
    saves = []
    for parts in zip(*disks, strict=True):
        files = [entry for part in parts for entry in part["files"]]
        files.sort(key=lambda entry: entry.pop("written"))
        saves.append({"name": parts[0]["name"], "files": files})
    versions = {package: importlib.metadata.version(package) for package in PACKAGES}
    recording = {"versions": versions, "ranks": ranks, "saves": saves}
    (HERE / f"{name}.json").write_text(json.dumps(recording, indent=1) + "\n")
    return True


if __name__ == "__main__":
    names = sys.argv[1:] or list(LAYOUTS)
    if unknown := [name for name in names if name not in LAYOUTS]:
        sys.exit(f"No such layout: {', '.join(unknown)}. Choose from {', '.join(LAYOUTS)}.")
    if failed := [name for name in names if not record(name)]:
        sys.exit(f"Not recorded: {', '.join(failed)}")
