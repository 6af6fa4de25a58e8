"""Compiles kernels on all cores, in the order in which they are asked for, while the GPU measures earlier ones."""

import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from tilewright.runtime import cache
from tilewright.runtime.device import Compiler
from tilewright.runtime.kernel import Kernel

_MAX_THREADS = 16  # bounds the memory that compilations take together


def threads() -> int:
    return min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, _MAX_THREADS)


class Builder:
    """With no compiler, it builds nothing."""

    def __init__(self, compiler: Compiler | None, arch: str) -> None:
        self._compiler, self._arch = compiler, arch
        self._pool = ThreadPoolExecutor(threads())  # the compiler releases the GIL
        self._futures: dict[str, Future[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def request(self, kernels: Iterable[Kernel]) -> None:
        for kernel in kernels:
            if self._compiler and (digest := kernel.digest(self._arch)) not in self._futures:
                self._futures[digest] = self._pool.submit(cache.binary, kernel, self._arch, self._compiler)

    def cancel(self) -> None:
        """Forgets the requests that have not been started."""
        self._futures = {digest: future for digest, future in self._futures.items() if not future.cancel()}

    def binaries(self, kernels: Iterable[Kernel]) -> dict[Kernel, bytes]:
        """Waits for these. Raises CompileError if one cannot be built."""
        kernels = list(kernels) if self._compiler else []
        self.request(kernels)
        return {kernel: self._futures[kernel.digest(self._arch)].result() for kernel in kernels}
