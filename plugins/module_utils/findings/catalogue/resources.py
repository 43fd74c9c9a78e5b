"""Causes in memory, in the system's limits, and in what lies beyond the air gap."""

from __future__ import annotations

from .model import CLUE, LAST_RESORT, PROBABLE, READ_BY_PARTS, SURE, WARNING, Cause, Sign, died_of, up

TIME_IS_UP = ("DUE TO TIME LIMIT", "TERM_RUNLIMIT", "job killed: walltime")
"""What Slurm, LSF and PBS say when they end a job at its time limit."""

_NO_ROUTE_OUT = r"name resolution|resolve|not known|unreachable|timed out|Timeout|refused|No route|ProxyError|reset by"
_KILLED = (*died_of(9, "SIGKILL"), "ssh exited with exit code 137")
_OUTSIDE = ("killed-from-outside",)
# A job's use of memory jumps when it loads, saves or evaluates, and seldom between two steps.
_IN_PLAIN_TRAINING = r"(?is)\bloss['\"]?[:= ]+'?\d(?!.*(\bsav|\bload|checkpoint|\beval|valid|DataLoader|memory))"

CAUSES: dict[str, Cause] = {
    "memlock-limit": Cause(
        "the limit on locked memory is too low for RDMA",
        "Put `* - memlock unlimited` in /etc/security/limits.d/memlock.conf. sshd needs `UsePAM yes` to apply it.",
        log_fix="Put `* - memlock unlimited` in /etc/security/limits.d/memlock.conf, which sshd applies with `UsePAM "
        "yes`. A container needs `--ulimit memlock=-1`, and Slurm `LimitMEMLOCK=infinity` in slurmd's unit.",
        check="`ulimit -l`, where the job runs, does not print `unlimited`.",
        note=READ_BY_PARTS,
        signs=(
            Sign(PROBABLE, ("Unable to register memory", "Please set max locked memory"), r"^(?!.*UCX +ERROR)"),
            # MPI can go on without UCX.
            Sign(
                WARNING,
                ("ibv_reg_mr", "ibv_create_qp", "ibv_create_cq", "Please set max locked memory"),
                r"UCX +ERROR.*(Cannot allocate memory|max locked memory)",
                explains=r"(?i)\b(uc[xp]|mpi|pml)|NCCL|ncclSystemError|exited with non-zero|job has been aborted",
            ),
            Sign(WARNING, ("RLIMIT_MEMLOCK is",), explains=r"ncclSystemError|unhandled system error"),
        ),
    ),
    "cluster-limit": Cause(
        "a limit of the system is too low for this many nodes",
        "Put `* - nofile 65536` and `* - nproc 65536` in /etc/security/limits.d/cluster.conf, and `MaxStartups 1024` "
        "in sshd_config. Run `sysctl -w net.core.somaxconn=8192 net.ipv4.neigh.default.gc_thresh3=16384`, and log in "
        "again.",
        check="`journalctl -t sshd` on the node mentions MaxStartups.",
        signs=(
            Sign(
                SURE, ("past MaxStartups", "Exceeded MaxStartups", "neighbor table overflow", "eighbour table overflow")
            ),
            Sign(PROBABLE, ("Too many open files", "received 0 items of ancdata", "can't start new thread")),
            Sign(PROBABLE, ("too many open files",)),
            Sign(
                PROBABLE, ("unable to open shared memory object",), r"read-write mode$", alternatives=("shm-too-small",)
            ),
            Sign(PROBABLE, ("Resource temporarily unavailable",), r"fork: |pthread_create|[Tt]hread creation failed"),
        ),
    ),
    "remove-ipc": Cause(
        "logind deletes a job's shared memory when its user logs out",
        "Set `RemoveIPC=no` in /etc/systemd/logind.conf, and run `systemctl restart systemd-logind`.",
        check="`journalctl -u systemd-logind` shows that the user's last session ended when the job failed.",
        signs=(
            Sign(
                PROBABLE,
                (
                    "could not unlink the shared memory file",
                    "unable to open shared memory object",
                    "Error while attaching to shared memory segment",
                    "unlink shared memory",
                ),
                r"No such file|unlink the shared memory file \S+( \(|$)",
                alternatives=("shm-too-small",),
            ),
            Sign(PROBABLE, ("FileNotFoundError",), r"^FileNotFoundError", after=r"SemLock\._rebuild"),
        ),
    ),
    "duplicate-gpu": Cause(
        "two ranks use one GPU",
        "Call `torch.cuda.set_device(int(os.environ['LOCAL_RANK']))` before the first collective, and start no more "
        f"ranks than the node has GPUs. {up('launcher')} to write the slots. Never give nodes one NCCL_HOSTID.",
        check="a node runs more ranks than `nvidia-smi -L` lists GPUs, or the script never calls set_device.",
        signs=(
            Sign(SURE, ("Duplicate GPU detected", "Multiple Ranks are using the same GPU")),
            Sign(
                SURE,
                ("invalid device ordinal",),
                after=r"(?i)(set_device|\.to|\.cuda|\bdevice)\((?!.*local).*(get_rank|global_rank|.RANK.\])",
                fix="The script takes its global rank for a GPU's number. Use `int(os.environ['LOCAL_RANK'])`.",
            ),
        ),
    ),
    "gpu-oom": Cause(
        "a GPU ran out of memory",
        "Lower train_micro_batch_size_per_gpu, turn on activation checkpointing, or raise the ZeRO stage. `nvidia-smi` "
        "shows whether another process holds the memory.",
        check="the error goes away with a smaller batch.",
        signs=(
            Sign(
                SURE, ("CUDA out of memory", "CUDA error: out of memory", "HIP out of memory"), r"Error|error|what\(\)"
            ),
            Sign(SURE, ("CUDA driver error: out of memory", "[CUDA]: out of memory", "cudaErrorMemoryAllocation")),
            Sign(SURE, ("'out of memory'", "CUBLAS_STATUS_ALLOC_FAILED"), r"Cuda failure|CUBLAS"),
        ),
    ),
    "killed-from-outside": Cause(
        "a signal from outside ended the job",
        "Find who sent it: a person, a scheduler or a shutdown (`journalctl --since`, `last -x`). With `gapstrap run "
        "--restarts N --checkpoints DIR`, a job goes on after that.",
        check="`dmesg -T | grep -i 'killed process'` on the node shows nothing at that time.",
        signs=(
            Sign(SURE, ("The kernel killed nothing for memory",)),
            Sign(PROBABLE, _KILLED, amid=_IN_PLAIN_TRAINING, alternatives=("host-oom",)),
            Sign(
                PROBABLE,
                (*TIME_IS_UP, "DUE TO PREEMPTION", "DUE TO JOB REQUEUE"),
                r"( ON (?P<host>[\w.-]+) CANCELLED|^(?!.* ON ))",
                fix="The scheduler ended the job. Ask for more time, and resume from the last checkpoint.",
            ),
            Sign(
                PROBABLE,
                (
                    *died_of(1, "SIGHUP")[5:8],
                    "SIGHUP death signal",
                    "Received 1 death signal",
                    "got signal: 1",
                    "killed by signal: Hangup",
                ),
                r"^(?!.*signal: 1\d)",
                in_warning=True,
                fix="The job's terminal has closed, and nohup does not protect torchrun. Start it with `gapstrap run`, "
                "which outlives a logout.",
            ),
            Sign(
                LAST_RESORT,
                ("death signal", "got signal: ", "KeyboardInterrupt", "CANCELLED AT", "by signal: Terminated"),
                r"( ON (?P<host>[\w.-]+) CANCELLED|^(?!.* ON |except))",
                in_warning=True,
                victim=True,
            ),
            Sign(LAST_RESORT, ("return code = -15", "(exitcode: -15)", "terminated with signal SIGTERM"), victim=True),
        ),
    ),
    "host-oom": Cause(
        "a process was killed for host memory",
        "Confirm it with `dmesg -T | grep -i 'killed process'`. Offload less to the CPU, use fewer DataLoader workers, "
        "build the model under `deepspeed.zero.Init()`, or ask the scheduler for more memory (`--mem`).",
        check="`dmesg -T | grep -i 'killed process'` on the node shows the rank.",
        note="A SIGKILL alone proves nothing. In the midst of plain training steps `killed-from-outside` comes first.",
        signs=(
            Sign(
                SURE, ("oom-kill", "oom_kill", "OOMKilled", "ut of memory: Kill"), r"Detected [1-9]|invoked|kill:|Kill"
            ),
            Sign(SURE, ("Out Of Memory", "Exceeded job memory limit"), r"task|Exceeded"),
            Sign(SURE, ("DefaultCPUAllocator: ",), r"allocate memory|not enough"),
            Sign(
                SURE,
                ("Killed signal terminated", "internal compiler error: Killed", "died due to signal 9"),
                fix="The compiler was killed, since too many of them ran at once. Put MAX_JOBS=2 in ~/.deepspeed_env, "
                "or export it where you build.",
            ),
            Sign(PROBABLE, (*_KILLED, "killed by signal: Killed"), alternatives=_OUTSIDE),
            Sign(
                PROBABLE,
                ("Killed",),
                r"^Killed$|\d+ Killed\b|tasks? [\d,-]+: Killed",
                alternatives=_OUTSIDE,
            ),
            Sign(
                PROBABLE, (" killed  ", "已杀死"), r"^(\[\d+\][ +-]+)?\d+ killed  |(^|\d )已杀死", alternatives=_OUTSIDE
            ),
            Sign(
                PROBABLE,
                ("MemoryError", "Cannot allocate memory", "std::bad_alloc"),
                r"^(\S+Array)?MemoryError|^(OS|Runtime)Error.*Cannot allocate|bad_alloc",
            ),
            Sign(SURE, ("TERM_MEMLIMIT", "job killed: mem ", "job killed: vmem ")),
        ),
    ),
    "runtime-download": Cause(
        "the job tries to download a model or data",
        "Carry it in with `gapstrap bundle create`: --model NAME, --dataset NAME, or --warm SCRIPT for tiktoken, NLTK "
        "and torch hub. Spread other data with `gapstrap push`. "
        "Outside gapstrap's environment, also put HF_HUB_OFFLINE=1 and WANDB_MODE=offline in ~/.deepspeed_env.",
        signs=(
            Sign(
                SURE, ("We couldn't connect to", "LocalEntryNotFoundError", "OfflineModeIsEnabled"), r"Error|Enabled: "
            ),
            Sign(SURE, ("Couldn't reach ", "cannot find the requested files in the"), r"Error"),
            Sign(
                SURE,
                ("Max retries exceeded with url",),
                rf"^(?!.*(thrown while|[Rr]etrying|host='(localhost|127\.0\.))).*({_NO_ROUTE_OUT}|SSLError)",
            ),
            Sign(SURE, ("urlopen error",), rf"^(?!\[nltk|.*[Rr]etrying).*({_NO_ROUTE_OUT})"),
            Sign(
                WARNING,
                ("urlopen error", "thrown while requesting"),
                _NO_ROUTE_OUT,
                explains=r"Can't load|LookupError",
                final=3,
                retried=True,
            ),
            Sign(
                CLUE,
                ("urlopen error", "thrown while requesting"),
                _NO_ROUTE_OUT,
                explains=r"KeyboardInterrupt|operation timeout|TIME LIMIT",
                at_start=True,
            ),
            Sign(PROBABLE, ("httpx.Connect", "Run initialization has timed out", "Error communicating with wandb")),
            Sign(
                CLUE,
                ("Retrying (Retry(total=", "Could not fetch URL"),
                r"/simple/(?!setuptools|wheel)",
                explains=r"from versions: ?(none)?\)|No matching distribution",
                fix="pip looks for an index. Pass `--no-index --find-links DIR`, or add the package to the "
                "requirements and run `gapstrap bundle create` again.",
            ),
            Sign(WARNING, ("wandb: Network error",), explains=r"CommError|UsageError"),
            Sign(SURE, ("HTTPSConnectionPool(host=",), r"^[\w.]+(Error|Timeout): .*timed out"),
            Sign(
                SURE,
                ("URL fetch failure on", "there is no internet connection", "outgoing traffic has been disabled"),
                r"Error|Exception",
            ),
            Sign(
                PROBABLE,
                ("[Errno 101]", "[Errno 110]", "[Errno -2]", "[Errno -3]", "TimeoutError: timed out"),
                r"^[\w.]+[Ee]rror: ",
                after=r"urllib3/|httpcore/|http/client\.py",
            ),
            Sign(PROBABLE, ("fatal: unable to access 'http",), r"resolve host|Failed to connect|timed out"),
            Sign(
                PROBABLE,
                ("Can't load ", "Couldn't find a module script"),
                r"^OSError: Can't load [\w ]+ (for|of) '\w[\w.-]*(/[\w.-]+)?'|^FileNotFoundError.*Hub either",
            ),
            Sign(PROBABLE, ("URLError: <urlopen error",), r"^(urllib\.error\.)?URLError(?!.*(url type|No such file))"),
        ),
    ),
}
