"""Chooses the core set from the model: the Hopper configs among which an untuned call picks, for each layout.

Greedy: each step adds the config that most lowers the loss over random problems. Run it after the default GPU's
calibration has changed.
"""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright import hardware
from tilewright.kernels.hopper import space
from tilewright.model import candidates, ranking, search
from tilewright.problem.gemm import LAYOUTS
from tilewright.tuning import samples

SIZE, PROBLEMS = 64, 4000
DREAD = 10  # the weight of a loss's square, since one slow shape is noticed more than a slow mean
MISSING = 10  # the loss of a config that is no candidate for a problem
GPU = hardware.named(hardware.DEFAULT_GPU)


def losses_on(problem: tw.Problem, places: dict) -> np.ndarray:
    """The log of each config's time over the best. None is worse than the other families, which are all in the set."""
    tables = candidates.tables(problem, GPU)
    times = [np.log(search.priced(ranking.query_of(problem, GPU), table, choose=True).total) for table in tables]
    best = min(column.min() for column in times)
    losses = np.full(len(places), MISSING, np.float32)
    losses[[places[id(config)] for config in tables[0].configs]] = times[0] - best
    return np.minimum(losses, min((column.min() - best for column in times[1:]), default=MISSING))


def choose(layout: str) -> list[str]:
    rng, configs = random.Random(1), space.space(layout, "AB", GPU)
    places = {id(config): index for index, config in enumerate(configs)}
    plain = {"dtype": "bf16", "b_dtype": None, "out_dtype": None, "epilogue": None, "layout": layout}
    # Some are under batch_invariant, which must find its split in the set.
    problems = [replace(samples.native(rng, GPU), batch_invariant=i % 6 == 0, **plain) for i in range(PROBLEMS)]
    losses, chosen = np.array([losses_on(problem, places) for problem in problems]), []
    costs = losses + DREAD * np.minimum(losses, 1) ** 2
    for turn in range(2 * SIZE):  # the second pass chooses each again, now that the others are known
        chosen = chosen[1:] if turn >= SIZE else chosen
        least = costs[:, chosen].min(axis=1, keepdims=True, initial=np.inf)
        chosen.append(int(np.minimum(costs, least).mean(axis=0).argmin()))
    best = losses[:, chosen].min(axis=1)
    mean, worst = np.exp(-best.mean()), np.exp(-best.max())
    print(f"{layout}: {mean:.3f} of the whole space's predicted speed, {worst:.2f} at worst")
    return [str(configs[index]) for index in sorted(chosen)]


if __name__ == "__main__":
    core = {layout: choose(layout) for layout in LAYOUTS}
    Path(candidates.__file__).with_name("core.json").write_text(json.dumps(core, indent=2) + "\n")
