"""The search that efficiency.py holds the model to: which configs enter for a problem, and their races."""

import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import tilewright as tw
from tilewright import model
from tilewright.hardware import Gpu
from tilewright.kernels import Config, is_offered, judge_for, kernels_for, why_illegal
from tilewright.kernels.table import Table
from tilewright.model import candidates
from tilewright.runtime.device import Timer
from tilewright.runtime.kernel import Kernel
from tilewright.tuning.race import race
from tilewright.tuning.search import launches_in_a_turn
from tilewright.tuning.shelf import kind_of
from tilewright.tuning.stand import Stand

TOP, RANDOM = 64, 200
HOPELESS, LONG_US = 10, 1000  # a config past both is not raced. On CUDA cores, a large product takes seconds
CONTENDERS, FINALISTS = 24, 8  # that go on from the first race and from the second, besides the model's


class Field(NamedTuple):
    problem: tw.Problem
    top: dict[Config, float]  # the model's best first, with its predicted times
    others: list[Config]


class Outcome(NamedTuple):
    second: dict[Config, float]  # has all of the top
    last: dict[Config, float]  # has its first 8
    failures: list[str]  # of those in the last


def field_for(problem: tw.Problem, gpu: Gpu, winners: Sequence[Config]) -> Field:
    def legal(configs: Iterable[Config]) -> Iterator[Config]:
        return (c for c in configs if not why_illegal(c, problem, gpu) and is_offered(c, problem, gpu.traits))

    top = {estimate.config: estimate.time_us for estimate in tw.suggest(problem, gpu, top=TOP)}
    drawn = list(itertools.islice(legal(_shuffled(*candidates.tables(problem, gpu))), RANDOM))
    others = model.rank(problem, gpu, drawn)
    if usable := list(legal(winners)):
        others += tw.suggest(problem, gpu, top=len(usable), among=usable)
    limit = max(HOPELESS * min(top.values()), LONG_US)
    hopeful = dict.fromkeys(estimate.config for estimate in others if estimate.time_us < limit)
    return Field(problem, top, [config for config in hopeful if config not in top])


def kernels(fields: Iterable[Field], gpu: Gpu) -> list[Kernel]:
    """In the order in which they are first needed. Lowering is slow, so a config is lowered once for each kind."""
    found, seen = [], set()
    for p, top, others in fields:
        kind = kind_of(p), p.alignments
        new = {key: config for config in (*others, *top) if (key := (kind, config.kernel_text)) not in seen}
        found += [*judge_for(p, gpu).kernels(p), *(kernel for c in new.values() for kernel in kernels_for(p, c))]
        seen |= new.keys()
    return found


def search(field: Field, stand: Stand, timer: Timer) -> Outcome:
    """Three races. Each is longer than the one before, so that luck does not decide the best."""

    def run(configs: list[Config], turn_us: float, rounds: int) -> dict[Config, float]:
        runners = {config: stand.runner(config) for config in configs}
        launches = launches_in_a_turn(stand, len(runners), turn_us, min(field.top.values()))
        return dict(sorted(race(timer, runners, launches, rounds).items(), key=lambda item: item[1]))

    chosen, contenders = list(field.top), list(run(field.others, 40, 1))[:CONTENDERS] if field.others else []
    second = run(chosen + contenders, 400, 3)
    finalists = list(dict.fromkeys(chosen[:8] + list(second)[:FINALISTS]))
    failures = [f"{config}: {fault}" for config in finalists if (fault := stand.fault(config))]
    return Outcome(second, run(finalists, 1000, 7), failures)


@functools.cache
def _shuffled(*tables: Table) -> list[Config]:
    """A config's place comes from its text alone. So all problems share the shuffle, and with it their binaries."""
    configs = (config for table in tables for config in table.configs)
    return sorted(configs, key=lambda config: hashlib.sha256(str(config).encode()).digest())
