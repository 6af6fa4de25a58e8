"""Chooses the core set from the model: the Hopper configs among which an untuned call picks, for each layout.

Greedy: each step adds the config that most lowers the mean log time over random problems. Run it after fit.py.
"""

import dataclasses
import json
import random
from pathlib import Path

import numpy as np
import random_problems

import tilewright as tw
from tilewright import hardware
from tilewright.kernels.hopper import space
from tilewright.model import candidates, constants
from tilewright.model.pricing import pricing_of
from tilewright.problem import Epilogue
from tilewright.problem.gemm import LAYOUTS

SIZE, PROBLEMS = 64, 2500
MISSING = 10  # the loss of a config that is no candidate for a problem


def losses_on(problem: tw.Problem, places: dict, gpu: hardware.Gpu) -> np.ndarray:
    """The log of each config's time over the best. None is worse than the other families, which are all in the set."""
    tables = candidates.tables(problem, gpu)
    pricings = [(table, pricing_of(table)) for table in tables]
    times = [np.log(p.price(t, p.count_work(problem, t, gpu), gpu, constants.fitted()).total) for t, p in pricings]
    best = min(column.min() for column in times)
    losses = np.full(len(places), MISSING, float)
    losses[[places[id(config)] for config in tables[0].configs]] = times[0] - best
    return np.minimum(losses, min((column.min() - best for column in times[1:]), default=MISSING))


def choose(layout: str, gpu: hardware.Gpu) -> list[str]:
    rng, configs = random.Random(0), space.space(layout, "AB", gpu)
    places = {id(config): index for index, config in enumerate(configs)}
    losses = []
    for index in range(PROBLEMS):
        plain = {"dtype": "bf16", "b_dtype": None, "out_dtype": None, "epilogue": Epilogue()}
        problem = dataclasses.replace(random_problems.varied(rng), layout=layout, **plain)
        # Some are under batch_invariant, which must find its split in the set.
        losses.append(losses_on(dataclasses.replace(problem, batch_invariant=index % 6 == 0), places, gpu))
    losses, chosen = np.array(losses), []
    best = np.full((PROBLEMS, 1), np.inf)
    for _ in range(SIZE):
        chosen.append(int(np.minimum(losses, best).mean(axis=0).argmin()))
        best = np.minimum(best, losses[:, chosen[-1:]])
    print(
        f"{layout}: {np.exp(-best.mean()):.3f} of the whole space's predicted speed, {np.exp(-best.max()):.2f} at worst"
    )
    return [str(configs[index]) for index in sorted(chosen)]


if __name__ == "__main__":
    core = {layout: choose(layout, hardware.named(constants.CALIBRATED_ON)) for layout in LAYOUTS}
    Path(candidates.__file__).with_name("core.json").write_text(json.dumps(core, indent=2) + "\n")
