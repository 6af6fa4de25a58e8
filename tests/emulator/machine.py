"""The way into the native machine: loading kernels, ranking their warps and running them."""

import ctypes
import functools
import random
import tempfile
import threading
from collections.abc import Iterable
from typing import NamedTuple

from tests.emulator.compiler import kernel_library, machine_library
from tests.emulator.memory import Region
from tilewright.errors import DeviceError
from tilewright.runtime.kernel import Launch, struct

# Which warps get to run as far ahead as they can. A kernel's loader is its last warps.
SCHEDULES = ("loader-first", "loader-last", "shuffled")

_SM_REGISTERS = 65536
_MAX_REGISTERS = 248  # the last multiple of 8 that a thread may have
_Launch = struct(
    "Launch",
    **dict.fromkeys(("kernel", "params", "regions", "warp_order"), ctypes.c_void_p),
    **dict.fromkeys(("region_count", "clusters", "cluster_size", "threads", "shared_bytes"), ctypes.c_uint64),
    **dict.fromkeys(("registers", "dependent", "clusters_backwards", "lanes_backwards", "max_steps"), ctypes.c_uint64),
)
_lock = threading.Lock()  # a process has one machine


class KernelFault(DeviceError):
    """A kernel did what would hang a GPU, trap on one, or race."""


class Function(NamedTuple):
    """A loaded kernel, and its launch bounds."""

    address: int
    max_threads: int
    blocks_per_sm: int
    awaits: bool  # whether it waits for other clusters, and so counts on the GPU to start them in order


class Order(NamedTuple):
    warps: tuple[int, ...]  # of a cluster, counted block by block: the fastest first
    backwards: bool  # whether clusters, and the lanes of a warp, run from last to first


def order(schedule: str, seed: int, blocks: int, threads: int) -> Order:
    per_block = -(-threads // 32)
    warps = [block * per_block + warp for block in range(blocks) for warp in reversed(range(per_block))]
    if schedule == "shuffled":
        random.Random(seed).shuffle(warps)
        return Order(tuple(warps), backwards=seed % 2 == 1)
    return Order(tuple(warps), False) if schedule == "loader-first" else Order(tuple(reversed(warps)), True)


@functools.cache
def load(binary: bytes, name: str) -> Function:
    image = kernel_library(binary)
    with _lock:
        _machine()
    try:
        library = _open(image, ctypes.RTLD_LOCAL)
        entry, bounds = ctypes.c_char.in_dll(library, name), (ctypes.c_int * 2).in_dll(library, "tw_launch_bounds")
    except (OSError, ValueError) as error:
        raise DeviceError(f"the emulated device could not load {name}: {error}") from error
    return Function(ctypes.addressof(entry), *bounds, awaits=b"await_value" in image)


def run(
    function: Function, launch: Launch, params: int, *, regions: Iterable[Region], order: Order, max_steps: int
) -> int:
    """Runs all of `launch.clusters`, and returns how many steps that took."""
    kernel = launch.kernel
    words = [word for region in regions for word in region]
    region_table = (ctypes.c_uint64 * len(words))(*words)
    warp_order = (ctypes.c_uint32 * len(order.warps))(*order.warps)
    request = _Launch(
        kernel=function.address,
        params=params,
        regions=ctypes.addressof(region_table),
        warp_order=ctypes.addressof(warp_order),
        region_count=len(words) // len(Region._fields),
        clusters=launch.clusters,
        cluster_size=kernel.cluster,
        threads=kernel.threads,
        shared_bytes=kernel.shared_bytes,
        registers=min(_SM_REGISTERS // (function.max_threads * function.blocks_per_sm) // 8 * 8, _MAX_REGISTERS),
        dependent=launch.dependent,
        clusters_backwards=order.backwards and not function.awaits,
        lanes_backwards=order.backwards,
        max_steps=max_steps,
    )
    steps = ctypes.c_uint64()
    with _lock:
        message = _machine().tw_emulate(ctypes.byref(request), ctypes.byref(steps))
    if message is not None:
        raise KernelFault(f"{kernel.name}: {message.decode()}")
    return steps.value


@functools.cache
def _machine() -> ctypes.CDLL:
    library = _open(machine_library(), ctypes.RTLD_GLOBAL)
    library.tw_emulate.restype = ctypes.c_char_p
    return library


def _open(image: bytes, mode: int) -> ctypes.CDLL:
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(image)
        file.flush()
        return ctypes.CDLL(file.name, mode)
