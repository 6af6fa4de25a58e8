"""The test stand: one problem's operands on a device, with the means to check a config and to launch it."""

import contextlib
import math
import struct
from collections.abc import Callable, Iterator

from tilewright.errors import DeviceError
from tilewright.kernels import Config, check, lower
from tilewright.problem import Problem
from tilewright.problem.arithmetic import round_up
from tilewright.problem.product import Product
from tilewright.problem.view import Slot, View
from tilewright.runtime import cache
from tilewright.runtime.device import Device, Launcher
from tilewright.runtime.kernel import Kernel, Launch

# Queues one product on the given set of operands.
Runner = Callable[[int], None]

_GUARD_BYTES = 4096
_CACHE_MULTIPLE = 4  # the sets together are this many times the L2, so that no launch finds its inputs there
_MAX_SETS = 256
_BETA = 0.75


class Stand:
    """Several sets of random operands, and the reference result for the first."""

    def __init__(
        self, problem: Problem, device: Device, stream: int, binary: Callable[[Kernel], bytes] | None = None
    ) -> None:
        """Without `binary`, kernels come from the compile cache."""
        self.problem, self.product = problem, Product.of(problem)
        self.alpha = problem.k**-0.5  # brings the sums near 1, where bias, C and activations all show
        self._device, self._stream = device, stream
        self._binary = binary or (lambda kernel: cache.binary(kernel, device.gpu.arch, device.compiler))
        self._views = [*self.product.inputs.values(), self.product.d]
        self._pitches = {view.slot: _set_bytes(view) for view in self._views}
        self.sets = min(_MAX_SETS, math.ceil(_CACHE_MULTIPLE * device.gpu.l2_bytes / sum(self._pitches.values())))
        self._allocations: list[int] = []
        self._starts: dict[Slot, int] = {}
        self._runners: dict[Config, Runner] = {}
        self._scratch: dict[Config, tuple[int, int]] = {}  # an address and a size
        self._room, self._room_bytes = 0, 0

    @contextlib.contextmanager
    def set_up(self) -> Iterator["Stand"]:
        try:
            for view in self._views:
                size = self.sets * self._pitches[view.slot]
                self._starts[view.slot] = self._allocate(_GUARD_BYTES + size) + _GUARD_BYTES
            self._expected = self._allocate(check.FAULTS_BYTES + self.product.d.size * check.EXPECTED_BYTES)
            for view in self.product.inputs.values():
                count = self.sets * self._pitches[view.slot] // view.itemsize
                self._launch(check.randomise(view.slot, view.dtype, count))
            self._launch(check.reference(self.product))
            self._device.synchronize(self._stream)
            yield self
        finally:
            while self._allocations:
                self._device.free(self._allocations.pop())

    def values(self, index: int, scratch: int = 0) -> list[float]:
        """The slots of one set."""
        values: list[float] = [0] * len(Slot)
        for slot, start in self._starts.items():
            values[slot] = start + index % self.sets * self._pitches[slot]
        values[Slot.ALPHA], values[Slot.BETA], values[Slot.SCRATCH] = self.alpha, _BETA, scratch
        return values

    def runner(self, config: Config) -> Runner:
        if config not in self._runners:
            recipe = lower(self.product, config)
            launchers = [self._bind(step) for step in recipe.steps]
            scratch = self._room_for(recipe.scratch_bytes)
            self._scratch[config] = scratch, recipe.scratch_bytes

            def run(index: int) -> None:
                values = self.values(index, scratch)
                for launcher in launchers:
                    launcher(values, self._stream)

            self._runners[config] = run
        return self._runners[config]

    def fault(self, config: Config) -> str | None:
        """Runs the config on freshly poisoned memory, and says what is wrong with its output, if anything is."""
        run, (scratch, scratch_bytes) = self.runner(config), self._scratch[config]
        if scratch_bytes:
            self._device.fill(scratch, scratch_bytes, check.POISON, self._stream)
        return self.fault_of(run)

    def fault_of(self, run: Runner) -> str | None:
        d = self.product.d
        size = _GUARD_BYTES + self._pitches[d.slot]
        self._device.fill(self._starts[d.slot] - _GUARD_BYTES, size, check.POISON, self._stream)
        self._device.fill(self._expected, check.FAULTS_BYTES, 0, self._stream)
        for _ in range(2):  # the second overlaps the first, where the config allows that
            run(0)
        self._launch(check.compare(d, _GUARD_BYTES, size))
        wrong, stray = struct.unpack("<2Q", self._device.read(self._expected, check.FAULTS_BYTES, self._stream))
        if wrong or stray:
            return f"{wrong} of {d.size} elements were wrong, and {stray} were written outside the output"
        return None

    def _launch(self, launch: Launch) -> None:
        self._bind(launch)(self.values(0, self._expected), self._stream)

    def _bind(self, launch: Launch) -> Launcher:
        device = self._device
        try:
            return device.bind(launch, self._binary(launch.kernel))
        except DeviceError:  # a library's binary may come from a compiler that is too new for this driver
            return device.bind(launch, cache.binary(launch.kernel, device.gpu.arch, device.compiler))

    def _room_for(self, size: int) -> int:
        """Scratch memory, which the configs share. It grows with some to spare, since many need nearly the same."""
        if size > self._room_bytes:
            self._room_bytes = size + size // 4
            self._room = self._allocate(self._room_bytes)
        return self._room

    def _allocate(self, size: int) -> int:
        self._allocations.append(self._device.allocate(size))
        return self._allocations[-1]


def _set_bytes(view: View) -> int:
    return round_up(view.span[1], 512) + (_GUARD_BYTES if view.slot == Slot.D else 0)
