"""tw.suggest and tw.estimate, and the choice for calls that no library covers."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import InvalidTypeError, InvalidValueError, warn
from tilewright.hardware import Gpu
from tilewright.kernels import Config
from tilewright.kernels.families import serving
from tilewright.kernels.shape import Shape, least_bytes
from tilewright.kernels.simt.config import SimtConfig
from tilewright.kernels.triton import meta
from tilewright.model import candidates, search, targets
from tilewright.model.answer import Estimate
from tilewright.model.calibration import constants_for
from tilewright.model.search import Query
from tilewright.model.targets import NATIVE, Target
from tilewright.problem import Problem
from tilewright.problem.gemm import whole_number
from tilewright.problem.product import canonical
from tilewright.runtime.present import GpuName, resolve_gpu

MAX_BYTES = 8 << 40  # of a problem's matrices together: dozens of times the largest GPU's memory
# A plan keeps its config for any m, and a large m is far slower on CUDA cores. So a near tie goes to tensor cores.
_CLEAR_WIN, _SLIGHT_US = 1.25, 0.6
_POOL = 12  # times as many configs as a shortlist needs
_HANDICAPS = np.array([0.003, 0.005, 0.01])  # of log time, for each level of a lineage that two configs share


def suggest(
    problem: Problem,
    gpu: GpuName = None,
    target: str | None = None,
    top: int = 8,
    among: Iterable[Any] | None = None,
    names: Mapping[str, str] | None = None,
) -> list[Estimate]:
    """The `top` configs for a problem, best first, without running any.

    `gpu` is a name, or the path of a file that describes one. `target` is "native", "triton" or "cutlass": by default
    that of `among`, or else "native". `among` ranks the caller's own configs instead, and leaves out any that cannot
    run, with a warning. It also takes `triton.Config` objects, whose unusual keys `names` maps to TritonConfig's.

    >>> best = suggest(Problem(16, 4096, 4096), gpu="h100-sxm", top=1)[0]
    >>> best.bound
    'DRAM'
    """
    top, asked = whole_number("top", top, least=1), None if target is None else targets.named(target)
    if among is not None:
        estimates, refusals = judge(problem, gpu, asked, among, names)
        if refusals:
            first = next(iter(refusals.values()))
            if not estimates:
                raise InvalidValueError(first)
            message = f"{len(refusals)} of the configs cannot run, and are left out. The first: {first}"
            warn(message)
        return estimates[:top]
    if names is not None:
        raise InvalidValueError("names is given, but there is no `among` whose keys it could map.")
    asked = asked or NATIVE
    query = _checked(problem, gpu, asked)
    if not (found := search.best(query, asked.tables(query.problem, query.gpu), top, compile=True)):
        raise _none_fits(query)
    return [Estimate(config, time_us, query) for time_us, config in found]


def estimate(problem: Problem, config: Any, gpu: GpuName = None, names: Mapping[str, str] | None = None) -> Estimate:
    """The predicted time of one config of any target, with its terms. An illegal one is refused with the reason.

    >>> estimate(Problem(4096, 4096, 4096), "hopper-128x256-wg2-stages4", gpu="h100-sxm").time_us > 139
    True
    """
    return suggest(problem, gpu, among=[config], names=names)[0]


def judge(
    problem: Problem, gpu: GpuName, asked: Target | None, among: Iterable[Any], names: Mapping[str, str] | None = None
) -> tuple[list[Estimate], dict[int, str]]:
    """All of the caller's configs that are legal, best first; and by their places, why the others are not."""
    if isinstance(among, str | bytes | Mapping) or not isinstance(among, Iterable):
        raise InvalidTypeError(f"among is {among!r}, but must be a list of configs.")
    given, keys = [targets.parse(c) if isinstance(c, str) else c for c in among], meta.keys(names)
    configs = [_ours(config, keys) for config in given]
    target = targets.of_configs(configs, asked)
    query = _checked(problem, gpu, target)
    reasons = target.why_each_illegal(configs, query.problem, query.gpu) if configs else []
    legal = [(own, config) for own, config, reason in zip(given, configs, reasons, strict=True) if not reason]
    times: dict[Any, float] = {}
    for table in targets.by_family(config for _, config in legal):
        times.update(zip(table.configs, search.times(query, table), strict=True))
    estimates = [Estimate(own, times[config], query, config) for own, config in legal]
    refusals = {i: f"{configs[i]} cannot run {problem}: {reason}." for i, reason in enumerate(reasons) if reason}
    return sorted(estimates, key=lambda estimate: estimate.time_us), refusals


def shortlist(problem: Problem, gpu: Gpu, count: int) -> list[Estimate]:
    """The configs to measure, the model's best first.

    The model errs alike on configs that are alike, so each is handicapped for every relative that is already listed.
    """
    pool = suggest(problem, gpu, top=_POOL * count)
    paths = lineage_paths(estimate.config for estimate in pool)
    scores, listed = np.log([estimate.time_us for estimate in pool]), []
    for _ in range(min(count, len(pool))):
        listed.append(pool[best := int(scores.argmin())])
        scores += (paths == paths[best]) @ _HANDICAPS
        scores[best] = np.inf
    return listed


def lineage_paths(configs: Iterable[Config]) -> NDArray[np.int_]:
    """By config and level of its lineage: a number that two configs share if they agree down to that level."""
    branches: dict[Hashable, int] = {}
    lineages = (config.lineage for config in configs)
    return np.array([[branches.setdefault(x[: i + 1], len(branches)) for i in range(len(x))] for x in lineages])


def rank(problem: Problem, gpu: Gpu, configs: Sequence[Config]) -> list[Estimate]:
    """Legal configs, best first, each with the launch arguments that the model would give it."""
    query = query_of(problem, gpu)
    found = search.best(query, targets.by_family(configs), len(configs))
    return [Estimate(config, time_us, query) for time_us, config in found]


def untuned(problem: Problem, gpu: Gpu) -> Estimate:
    """The best of a small fixed set, which bounds how many kernels a program can ever compile.

    An empty problem has no time, so it is priced as the least that has. Routes take it if no family does.
    """
    query = query_of(problem.with_work() if problem.empty else problem, gpu)
    is_routed = problem.empty and not serving(problem, gpu.traits)
    if not (tables := candidates.tables(problem if is_routed else query.problem, gpu, core=True)):
        raise _none_fits(query)
    found = [search.best(query, [table], 1)[0] for table in tables]
    first, *others = sorted(found, key=lambda pair: (isinstance(pair[1], SimtConfig), pair[0]))
    time_us, config = min(
        [first, *(pair for pair in others if (pair[0] + _SLIGHT_US) * _CLEAR_WIN < first[0])], key=lambda p: p[0]
    )
    return Estimate(config, time_us, query)


def require_work(problem: Problem) -> Problem:
    if problem.empty:
        raise InvalidValueError(f"{problem} has no work to time: m, n, k and batch must each be at least 1.")
    return problem


def _none_fits(query: Query) -> InvalidValueError:
    room = "shared memory" + f" and the {query.usable.sms} SMs that are not spared" * bool(query.problem.spare_sms)
    return InvalidValueError(f"no {query.target} config for {query.problem} fits in {query.gpu.name}'s {room}.")


def _ours(config: Any, keys: Mapping[str, str]) -> Any:
    if isinstance(config, tuple(target.config for target in targets.TARGETS.values())):
        return config
    if callable(getattr(config, "all_kwargs", None)):
        return meta.config_of(config.all_kwargs(), keys)
    raise InvalidTypeError(f"config is {config!r}, but must be one from tw.suggest, its text, or a triton.Config.")


def _checked(problem: Any, gpu: GpuName, target: Target) -> Query:
    if not isinstance(problem, Problem):
        raise InvalidTypeError(f"problem is {problem!r}, but must be a tw.Problem, such as tw.Problem(16, 4096, 4096).")
    require_work(problem)
    record = resolve_gpu(gpu)
    target.require_supported(problem, record)
    query = query_of(canonical(problem) if target is NATIVE and _may_be_blurred(problem) else problem, record, target)
    if reason := why_too_large(query.problem, query.shape):
        raise InvalidValueError(f"{problem}: {reason}.")
    return query


def why_too_large(problem: Problem, shape: Shape) -> str | None:
    if (size := least_bytes(problem, shape)) <= MAX_BYTES:
        return None
    return (
        f"its matrices would take {size / 2**40:.3g} TiB, far more than any GPU holds. "
        f"Check the sizes: the model takes up to {MAX_BYTES >> 40} TiB"
    )


def _may_be_blurred(p: Problem) -> bool:
    """A size of 1 can make arrays look as if they had another layout or alignment, though not one row of an `x`."""
    return (
        p.kind != "real"
        or 1 in (p.n, p.k)
        or (p.m == 1 and (p.layout[0] == "t" or p.batch > 1 or p.alignment is not None))
    )


def query_of(problem: Problem, gpu: Gpu, target: Target = NATIVE) -> Query:
    return Query(problem, Shape.of(problem, gpu), gpu, target.name, constants_for(gpu))
