"""tw.suggest and tw.estimate, and the choice for calls that no library covers."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from tilewright.hardware import Gpu
from tilewright.kernels import Config, require_legal, require_supported
from tilewright.kernels.table import Table
from tilewright.model import candidates, constants
from tilewright.model.pricing import pricing_of
from tilewright.problem import Problem
from tilewright.problem.gemm import whole_number
from tilewright.problem.product import canonical
from tilewright.runtime.present import resolve_gpu

# A plan keeps its config for any m, and a large m is far slower on CUDA cores. So a near tie goes to tensor cores.
_CLEAR_WIN = 1.25
_POOL = 12  # times as many configs as a shortlist needs
_HANDICAPS = np.array([0.005, 0.01, 0.02])  # of log time, for each level of a lineage that two configs share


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
        return _ranked(problem, record, candidates.tables(problem, record), top, settle=True)
    if isinstance(among, str | Config) or not isinstance(among, Iterable):
        raise InvalidTypeError(f"among is {among!r}, but must be a list of configs.")
    configs = [require_legal(Config.parse(config), problem, record) for config in among]
    return _ranked(problem, record, candidates.by_family(configs), top, settle=False)


def estimate(problem: Problem, config: Config | str, gpu: str | Gpu | None = None) -> Estimate:
    """The predicted time of one config, with its terms.

    >>> estimate(Problem(4096, 4096, 4096), "hopper-128x256-wg2-stages4", gpu="h100-sxm").time_us > 139
    True
    """
    return suggest(problem, gpu, among=[config])[0]


def shortlist(problem: Problem, gpu: Gpu, count: int) -> list[Estimate]:
    """The configs to measure, the model's best first.

    The model errs alike on configs that are alike, so each is handicapped for every relative that is already listed.
    """
    pool = suggest(problem, gpu, top=_POOL * count)
    lineages = [estimate.config.lineage for estimate in pool]
    branches: dict[Hashable, int] = {}
    paths = np.array([[branches.setdefault(x[: i + 1], len(branches)) for i in range(len(x))] for x in lineages])
    scores, listed = np.log([estimate.time_us for estimate in pool]), []
    for _ in range(min(count, len(pool))):
        listed.append(pool[best := int(scores.argmin())])
        scores += (paths == paths[best]) @ _HANDICAPS
        scores[best] = np.inf
    return listed


def rank(problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> list[Estimate]:
    """Legal configs, best first, each with the launch arguments that the model would give it."""
    return _ranked(problem, gpu, candidates.by_family(configs), len(configs), settle=True)


def untuned(problem: Problem, gpu: Gpu) -> Estimate:
    """The best of a small fixed set, which bounds how many kernels a program can ever compile."""
    first, *others = (_ranked(problem, gpu, [t], 1, settle=True)[0] for t in candidates.tables(problem, gpu, core=True))
    return min([first, *(e for e in others if e.time_us * _CLEAR_WIN < first.time_us)], key=lambda e: e.time_us)


def _checked(problem: Any, gpu: str | Gpu | None) -> tuple[Problem, Gpu]:
    if not isinstance(problem, Problem):
        raise InvalidTypeError(f"problem is {problem!r}, but must be a tw.Problem, such as tw.Problem(16, 4096, 4096).")
    if problem.empty:
        raise InvalidValueError(f"{problem} has no work to time: m, n, k and batch must each be at least 1.")
    record = resolve_gpu(gpu)
    require_supported(problem, record)
    return canonical(problem) if 1 in (problem.m, problem.n, problem.k) else problem, record


def _ranked(problem: Problem, gpu: Gpu, tables: Sequence[Table], top: int, settle: bool) -> list[Estimate]:
    estimates = []
    calibrated = gpu.name == constants.CALIBRATED_ON
    for table in tables:
        pricing = pricing_of(table)
        work = pricing.count_work(problem, table, gpu)
        priced = pricing.price(table, work, gpu, constants.fitted())
        total = priced.total
        for index in np.argsort(total, kind="stable")[:top]:
            terms, limits = ({name: float(column[index]) for name, column in part.items()} for part in priced)
            config = table.configs[index]
            config = pricing.settle(config, work, priced, index, gpu) if settle else config
            estimates.append(Estimate(config, float(total[index]), terms, limits, gpu.name, calibrated))
    return sorted(estimates, key=lambda estimate: estimate.time_us)[:top]
