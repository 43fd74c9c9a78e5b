"""Sorts lines by what they mean for the job, whatever the cause: an error, an exit, a start or a good end."""

from __future__ import annotations

import re
from enum import Enum, auto

from ...module_utils.findings.catalogue.model import HARMLESS_NCCL_WARNING
from .scanning import Hit
from .tracebacks import EXCEPTION, EXCEPTION_WORDS, TRACEBACK, is_ignored, is_wrapped_by_hydra


class Kind(Enum):
    ERROR = auto()
    """A process's own error."""
    SYMPTOM = auto()
    """An error that another error brings about."""
    EXIT = auto()
    """A launcher or a shell says that a process has failed."""
    DETAIL = auto()
    """It reads like an error, but healthy jobs print such lines too."""
    IGNORED = auto()
    """An exception that Python or a library printed before it went on."""
    LAUNCH = auto()
    SUCCESS = auto()
    INSTALLED = auto()
    """pip has succeeded, which settles its errors and says nothing of the training."""


LAUNCHER_SUCCESS = ("exits successfully", "worker group successfully finished", "Job 'raysubmit_")
"""The keywords of a good end that a launcher reports, and not the script."""

# Each row has a kind, keywords of which the line needs one, and a pattern. The first row that fits decides.
_KINDS = (
    (Kind.ERROR, ("error:",), r"^\S+[:(]\d+[:)]\S* (fatal |catastrophic )?error: |^\S+\.py: error: "),
    (Kind.ERROR, ("nvcc fatal", "Fatal Python error", "Test CUDA failure"), r"^(?!.*Aborted)"),
    (Kind.ERROR, ("fatal error", "cuda runtime error", "CUDA error: ", "CUDA error at"), r"^(?!.*arning)"),
    (
        Kind.ERROR,
        ("command not found", ": not found"),
        r": (python[\d.]*|pip3?|deepspeed|torchrun|accelerate|srun|mpirun): (command )?not found",
    ),
    (
        Kind.ERROR,
        ("Check failed: ", "LLVM ERROR", "CMake Error", "Assertion `"),
        r"^(F\d{4,8} |LLVM|CMake)|['`] failed",
    ),
    (Kind.ERROR, ("double free or corruption", "free(): invalid", "fatal: Could not read from remote"), r""),
    (Kind.SYMPTOM, ("NCCL error", "NCCL failure", "ncclCommInitRank failed"), r"^(?!.*(arning|WARNING))"),
    # NCCL traces each error up its calls. One that gets this far has ended the communicator.
    (Kind.SYMPTOM, ("INFO group.c", "INFO bootstrap.c", "INFO init.c"), r"\.c[cu]:\d+ -> [1-6]"),
    (Kind.SYMPTOM, ("Got completion", "Failed to execute operation "), r"vendor.err|operation (Connect|Setup)"),
    (Kind.SYMPTOM, ("error: command '",), r"failed"),
    (Kind.EXIT, ("exitcode  : ",), r": -?[1-9]"),
    (
        Kind.EXIT,
        ("exits with return code", "ssh exited with exit code", "failed (exitcode:", "ChildFailedError"),
        r"",
    ),
    (Kind.EXIT, ("srun: error:",), r"^tasks? \d"),
    (Kind.EXIT, ("Job step aborted", "FAILED (non-zero exit code", "NOT ENDING WITH SIGNALS"), r""),
    (Kind.SYMPTOM, ("srun: error:", "srun: fatal:", "sbatch: error:", "salloc: error:"), r""),
    (Kind.EXIT, ("BAD TERMINATION OF", "APPLICATION TERMINATED WITH", "has exited due to process rank"), r""),
    (Kind.EXIT, ("MPI_ERRORS_ARE_FATAL", "called MPI_Abort", "noticed that the job aborted"), r""),
    (Kind.EXIT, (" exited with code ", " died from signal "), r"\brank \d+ (exited with code [1-9]|died)"),
    (Kind.EXIT, ("pdsh@",), r"^ssh (killed by signal|exited with nonzero)|^command timeout"),
    (Kind.EXIT, ("Job entrypoint command failed", "Job 'raysubmit_"), r"failed"),
    (Kind.EXIT, ("CANCELLED AT", "exited on signal", "exited with non-zero status", "MPI_ABORT was invoked"), r""),
    (Kind.EXIT, ("Segmentation fault", "(core dumped)", "Killing subprocess", "death signal"), r""),
    (Kind.EXIT, ("HYDRA_FULL_ERROR=1 for a complete stack trace",), r""),
    (Kind.EXIT, ("was unable to reliably start one or more daemons", "Per user-direction, the job has been"), r""),
    (Kind.SYMPTOM, (TRACEBACK, "terminate called", "ninja: build stopped"), r""),
    (Kind.SYMPTOM, ("Some NCCL operations have failed", "Connection closed by remote peer"), r""),
    (Kind.LAUNCH, ("] cmd = ", "Starting elastic_operator", "Continuing training from", "Resuming from"), r""),
    (Kind.SUCCESS, LAUNCHER_SUCCESS, r"succe(ssful|eded)"),
    (Kind.SUCCESS, ("train_runtime", "Training completed. Do not", "`Trainer.fit` stopped", "Avg bus bandwidth"), r""),
    (Kind.SUCCESS, ("done training in", "after training is done"), r""),
    (Kind.INSTALLED, ("Successfully installed",), r""),
    (Kind.DETAIL, ("NCCL WARN", "ERROR", "FATAL", "CRITICAL", "error:", "Error:", "fatal:", "command not found"), r""),
    (Kind.DETAIL, ("[c10d]", "ProcessGroupNCCL.cpp:"), r"^\[E(?!.*failed to listen)"),
)
WORDS = {*EXCEPTION_WORDS, *(word for _, words, _ in _KINDS for word in words)}
_SYMPTOM = re.compile(
    r"NCCL error|NCCL communicator was aborted|nccl[A-Z]\w+Error|Dist(Backend|Network|Store)Error|Rendezvous\w*Error|"
    r"[Cc]onnection (reset|closed|refused|was likely closed)|Broken ?[Pp]ipe|EOFError|[Ff]ailed to recv|Read error|"
    r"\] Socket (unexpectedly )?closed|"
    r"Process group watchdog|watchdog thread terminated|is setting up NCCL communicator|Socket Timeout|"
    r"CalledProcessError|ChildFailedError|SignalException|KeyboardInterrupt|Process(Exited|Raised)Exception|"
    r"^ray\.exceptions\.(Ray|Actor|Worker|Node|LocalRaylet|Owner|ObjectLost)|"
    r"Error building extension|Error compiling objects|ds_opt_ada|torch_extensions/\S+: cannot open shared|"
    r"No module named '(cpu|fused)_ada|Caught \w+ in (DataLoader|replica|pin)|DataLoader worker \(pid|"
    r"^((RuntimeError|Exception):? ?)+:?$"
)
_HARMLESS = re.compile(
    r"cannot be preloaded|dependency resolver does not currently|Unable to register cu\w+ factory|collect2: error|"
    r"'MessageFactory' object has no attribute|All log messages before absl|"
    r"MKL_THREADING_LAYER=INTEL is incompatible|LNK1181: .*\b(aio|cufile)\.lib|"
    r"error: (_is_a_lwp|ioctl\(TIOCGWINSZ|Not using a pseudo-terminal|Unable to (create TMPDIR|unlink domain)|"
    r"Setting TMPDIR|TMPDIR \[|Exceeded (job|step) memory limit at some point)|going to /tmp instead|"
    r"^(slurmstepd: )?error: (?!.*oom.kill).*(cgroup|acct_gather|jobacct|_prec_extra|cpu_freq|gpu/nvml)|"
    r"fatal: (not a git repository|detected dubious ownership|No names found|ambiguous argument 'HEAD')|"
    # NumPy 2's notice about a module for NumPy 1. Where that is fatal, an ImportError follows.
    r"^Traceback \(most recent call last\):  File \"[^\"]+\", line \d+, in \S+$|"
    r"^AttributeError: _(ARRAY|UFUNC)_API not found|" + HARMLESS_NCCL_WARNING
)
_LOGGED_ERROR = re.compile(
    r"\W{0,3}(ERROR|FATAL|CRITICAL|[Ee]rror|[Ff]atal)\b[:\] ](?! *[-\d.e%]+$)|\[E\d* |"
    r".{0,80}(\[ ?(ERROR|FATAL|CRITICAL) ?\]|[-|] (ERROR|FATAL|CRITICAL) +[-|])|"
    r"[\w./-]+: (error|fatal|ERROR|FATAL):|"
    r".*NCCL WARN .*(?i:fail|error|closed|invalid|mismatch|time.?out|unable|not? )"
)
_GOES_ON = re.compile(r"(?i)fall(ing|s)? ?back|\binstead\b(?! of)|ignor(ed|ing)|skipping|continuing|will (use|not be)")
_WARNING = re.compile(
    r"Warning\b|WARNING|\bwarning:|(?<!NCCL )(?<!\d\d )\bWARN\b|\d\d:\d\d[.,\d]* WARN\b|\[W\d* |"
    r"(^|: |\]:)W\d* [\w/.:]+[ \]]|[Rr]etrying"
)
_LOGGED_WARNING = re.compile(r"(W\d{4} |WARNING|.{0,60}\[WARNING\]).*Traceback")
_QUOTATION = re.compile(
    r"│ +\d+ |\d+ +\| |raise \w|assert |f?\"(?!/\S+\": )|"
    r"\{.*[\"'](prompt|text|content|input|output|question|response)s?[\"']:"
)


def kind_of(hit: Hit) -> Kind | None:
    """Return the line's kind, or None if it is harmless or of no kind."""
    message, words = hit.line.message, hit.span.words
    if _HARMLESS.search(message) or is_quotation(message):
        return None
    if (EXCEPTION.match(message) or is_wrapped_by_hydra(hit)) and "ChildFailedError" not in words:
        if "ds_opt_ada" not in message and is_ignored(hit):
            return Kind.IGNORED
        if _SYMPTOM.search(message) and "unhandled cuda error" not in message:
            return Kind.SYMPTOM
        return Kind.ERROR
    for kind, keywords, pattern in _KINDS:
        if any(word in words for word in keywords) and re.search(pattern, message):
            if kind is Kind.DETAIL and (is_warning(message) or _GOES_ON.search(message)):
                return None
            if TRACEBACK in keywords and (_LOGGED_WARNING.match(message) or is_ignored(hit)):
                return None
            return kind
    return None


def is_logged_error(message: str) -> bool:
    """Tell whether a line of the kind DETAIL calls itself an error, and does not only hold the word."""
    return bool(_LOGGED_ERROR.match(message))


def is_warning(text: str) -> bool:
    return bool(_WARNING.search(text))


def is_quotation(message: str) -> bool:
    """Tell whether a line quotes code or a training sample. Those may name errors that never happened."""
    return bool(_QUOTATION.match(message))
