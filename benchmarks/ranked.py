"""What the benchmarks that run under torchrun share: joining the ranks, and timing them."""

import contextlib
import datetime
import os
import statistics
import time

import torch
import torch.distributed as engine

# Before there is a group. This imports torch's compiler, which would keep that group's threads alive past its
# destruction, and one that frees a tensor while Python exits aborts the process.
import tilewright.dist  # noqa: F401

ROUNDS, BURST_SECONDS = 15, 0.02


def add_arguments(parser):
    def sizes(text):
        m, n, k = map(int, text.split("x"))
        return m, n, k

    parser.add_argument("--sizes", type=sizes, nargs="+", default=[(8192, 8192, 8192)], metavar="MxNxK")
    parser.add_argument("--backend", choices=["nccl", "gloo"], default="nccl" if torch.cuda.is_available() else "gloo")


@contextlib.contextmanager
def joined(backend):
    """Gives this rank's device, and a function that prints lines on rank 0."""
    if "LOCAL_RANK" not in os.environ:
        raise SystemExit("Start this with torchrun.")
    device, name = torch.device("cpu"), "CPUs"
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus))
        name = f"{gpus} x {torch.cuda.get_device_name()} in this node"
    engine.init_process_group(backend, timeout=datetime.timedelta(minutes=3))

    def report(*lines):
        if engine.get_rank() == 0:
            print(*lines, sep="\n", flush=True)

    report(f"{engine.get_world_size()} ranks over {backend}, on {name}, torch {torch.__version__}")
    yield device, report
    engine.destroy_process_group()


def race(calls, device):
    """Each call's median microseconds, on the slowest rank. They take turns, in a changing order, to share the heat."""

    def seconds(call, repeats):
        _slowest(0, device)
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return _slowest(time.perf_counter() - start, device) / repeats

    repeats = {name: int(BURST_SECONDS / min(seconds(call, 1), seconds(call, 2))) + 1 for name, call in calls.items()}
    names, samples = list(calls), {name: [] for name in calls}
    for turn in range(ROUNDS):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            samples[name].append(seconds(calls[name], repeats[name]))
    return {name: 1e6 * statistics.median(each) for name, each in samples.items()}


def _slowest(seconds, device):
    """Which also lines the ranks up."""
    value = torch.tensor(seconds, dtype=torch.float64, device=device if engine.get_backend() == "nccl" else "cpu")
    engine.all_reduce(value, engine.ReduceOp.MAX)
    return value.item()
