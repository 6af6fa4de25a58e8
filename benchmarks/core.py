"""Chooses the core set from the model: the configs among which an untuned call picks, for each layout.

Greedy: each step adds the config that most lowers the mean log time over random problems. Run it after fit.py.
"""

import dataclasses
import json
import random
from pathlib import Path

import numpy as np
from sweep import random_problem

from tilewright import hardware
from tilewright.kernels.hopper import space, work
from tilewright.model import constants, ranking
from tilewright.problem.gemm import LAYOUTS

SIZE, PROBLEMS = 48, 1500


def choose(layout: str, gpu: hardware.Gpu) -> list[str]:
    rng, table = random.Random(0), work.Table(space.space(layout, gpu.shared_bytes))
    losses = []
    for index in range(PROBLEMS):
        problem = dataclasses.replace(random_problem(rng, varied=0), layout=layout, alignment=16)
        times = ranking.times(problem, table, gpu).total
        if index % 4 == 0:  # as under batch_invariant, which must find its split in the set
            times[table["split_k"] != space.invariant_split(problem.n, problem.k)] = np.inf
        losses.append(np.minimum(np.log(times / times.min()), 10))
    losses, chosen = np.array(losses), []
    best = np.full((PROBLEMS, 1), np.inf)
    for _ in range(SIZE):
        chosen.append(int(np.minimum(losses, best).mean(axis=0).argmin()))
        best = np.minimum(best, losses[:, chosen[-1:]])
    print(
        f"{layout}: {np.exp(-best.mean()):.3f} of the whole space's predicted speed, {np.exp(-best.max()):.2f} at worst"
    )
    return [str(table.configs[index]) for index in sorted(chosen)]


if __name__ == "__main__":
    core = {layout: choose(layout, hardware.named(constants.CALIBRATED_ON)) for layout in LAYOUTS}
    Path(ranking.__file__).with_name("core.json").write_text(json.dumps(core, indent=2) + "\n")
