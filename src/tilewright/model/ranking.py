"""tw.suggest and tw.estimate, and the choice for calls that no library covers."""

import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

import numpy as np

from tilewright.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tilewright.hardware import Gpu
from tilewright.kernels import Config
from tilewright.kernels.hopper import space, work
from tilewright.model import constants
from tilewright.model.terms import Times, price
from tilewright.problem import Problem
from tilewright.problem.gemm import whole_number
from tilewright.problem.product import canonical
from tilewright.runtime.present import resolve_gpu

_SHORT_US = 30  # a longer kernel gains nothing by prefetching while the previous one ends


@dataclass(frozen=True)
class Estimate:
    """A config and its predicted time. `terms` add up to `time_us`; `limits` are what each resource alone allows."""

    config: Config
    time_us: float
    terms: dict[str, float]
    limits: dict[str, float]
    gpu: str
    calibrated: bool  # false where the constants of another GPU are scaled by datasheet figures

    @property
    def bound(self) -> str:
        """The resource that limits the mainloop."""
        return max(self.limits, key=self.limits.__getitem__)

    def explain(self) -> str:
        basis = "calibrated" if self.calibrated else "not calibrated"
        terms = " + ".join(f"{name} {us:.2f}" for name, us in self.terms.items() if us)
        limits = ", ".join(f"{name} {us:.2f}" for name, us in sorted(self.limits.items(), key=lambda item: -item[1]))
        return f"{self.time_us:.2f} us on {self.gpu} ({basis}) = {terms}\nmainloop, by each resource alone: {limits}"


def suggest(
    problem: Problem,
    gpu: str | Gpu | None = None,
    target: str = "native",
    top: int = 8,
    among: Iterable[Config | str] | None = None,
) -> list[Estimate]:
    """The `top` configs for a problem, best first, without running any. `among` ranks the caller's own instead.

    >>> best = suggest(Problem(16, 4096, 4096), gpu="h100-sxm", top=1)[0]
    >>> best.bound
    'DRAM'
    """
    if target != "native":
        raise UnsupportedError(f"target is {target!r}, but only 'native', Tilewright's own kernels, can be ranked.")
    top = whole_number("top", top, least=1)
    problem, record = _checked(problem, gpu)
    if among is None:
        table = _space(problem.layout, record.shared_bytes, _fixed_split(problem))
        return _ranked(problem, record, table, top, settle=True)
    if isinstance(among, str | Config) or not isinstance(among, Iterable):
        raise InvalidTypeError(f"among is {among!r}, but must be a list of configs.")
    configs = [space.require_legal(Config.parse(config), problem, record) for config in among]
    return _ranked(problem, record, work.Table(configs), top, settle=False)


def estimate(problem: Problem, config: Config | str, gpu: str | Gpu | None = None) -> Estimate:
    """The predicted time of one config, with its terms.

    >>> estimate(Problem(4096, 4096, 4096), "hopper-128x256-wg2-stages4", gpu="h100-sxm").time_us > 139
    True
    """
    return suggest(problem, gpu, among=[config])[0]


def rank(problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> list[Estimate]:
    """Legal configs, best first, each with the launch arguments that the model would give it."""
    return _ranked(problem, gpu, work.Table(configs), len(configs), settle=True)


def untuned(problem: Problem, gpu: Gpu) -> Estimate:
    """The best of a small fixed set, which bounds how many kernels a program can ever compile."""
    return _ranked(problem, gpu, _core(problem.layout, gpu.shared_bytes, _fixed_split(problem)), 1, settle=True)[0]


def times(problem: Problem, table: work.Table, gpu: Gpu) -> Times:
    return price(problem, table, work.count(problem, table, gpu), gpu, constants.fitted())


def _checked(problem: Any, gpu: str | Gpu | None) -> tuple[Problem, Gpu]:
    if not isinstance(problem, Problem):
        raise InvalidTypeError(f"problem is {problem!r}, but must be a tw.Problem, such as tw.Problem(16, 4096, 4096).")
    if problem.empty:
        raise InvalidValueError(f"{problem} has no work to time: m, n, k and batch must each be at least 1.")
    record = resolve_gpu(gpu)
    space.require_supported(problem, record)
    return canonical(problem) if 1 in (problem.m, problem.n, problem.k) else problem, record


def _ranked(problem: Problem, gpu: Gpu, table: work.Table, top: int, settle: bool) -> list[Estimate]:
    priced = times(problem, table, gpu)
    total = priced.total
    estimates = []
    for index in np.argsort(total, kind="stable")[:top]:
        terms, limits = ({name: float(column[index]) for name, column in part.items()} for part in priced)
        config = _settled(table.configs[index], total[index]) if settle else table.configs[index]
        calibrated = gpu.name == constants.CALIBRATED_ON
        estimates.append(Estimate(config, float(total[index]), terms, limits, gpu.name, calibrated))
    return estimates


def _settled(config: Config, time_us: float) -> Config:
    """The launch's arguments that are best on average. The tuner tries others."""
    return replace(config, overlap="late", prefetch=2 if time_us < _SHORT_US else 0)


def _fixed_split(problem: Problem) -> int | None:
    return space.invariant_split(problem.n, problem.k) if problem.batch_invariant else None


@functools.cache
def _space(layout: str, shared_limit: int, split: int | None) -> work.Table:
    return work.Table([config for config in space.space(layout, shared_limit) if split in (None, config.split_k)])


@functools.cache
def _core(layout: str, shared_limit: int, split: int | None) -> work.Table:
    """core.json is written by benchmarks/core.py."""
    listed = map(Config.parse, json.loads(resources.files(__package__).joinpath("core.json").read_bytes())[layout])
    configs = (space.deepest(c, min(shared_limit, c.shared_bytes)) for c in listed if split in (None, c.split_k))
    return work.Table([config for config in configs if space.suits(config, layout, shared_limit)])
