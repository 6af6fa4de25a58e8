"""Fits the model's constants to timings from sweep.py, and reports how well it does on problems kept out of the fit.

Usage: python benchmarks/fit.py TIMINGS.csv.gz... [--gpu NAME] [--write]
"""

import argparse
import csv
import gzip
import json
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import tilewright as tw
from tilewright import hardware
from tilewright.kernels import Config
from tilewright.kernels.table import Table
from tilewright.model import candidates, constants
from tilewright.model.constants import Constants
from tilewright.model.pricing import pricing_of

FOLDS = 4
# What is physically possible. The tensor cores beat their rating only by the ratio of the boost clock to the rated one.
BOUNDS = {
    "tensor_efficiency": (0.5, 1.09),
    "dram_efficiency": (0.5, 1),
    "simt_dram_efficiency": (0.5, 1),
    "repack_efficiency": (0.1, 1),
    "overlap_exponent": (0.1, 1),
    "exposed_epilogue": (0.01, 1),
    "burst_us": (5, 1e4),
}


class Timings:
    """Races laid end to end, a family at a time, so that one call prices them all."""

    def __init__(self, races: list[tuple[tw.Problem, dict[Config, float]]], gpu: hardware.Gpu) -> None:
        self.races, self.gpu = races, gpu
        families = defaultdict(list)
        for index, (problem, times) in enumerate(races):
            for table in candidates.by_family(times):
                work = pricing_of(table).count_work(problem, table, gpu)
                families[type(work)] += [(index, table, work)]
        self._parts, self.rows = [], []  # a row is a race's index and a config
        for record, parts in families.items():
            rows = [(index, config) for index, table, _ in parts for config in table.configs]
            columns = (np.concatenate(column, axis=-1) for column in zip(*(part[2] for part in parts), strict=True))
            self._parts.append((Table([config for _, config in rows]), record(*columns)))
            self.rows += rows
        self.race = np.array([index for index, _ in self.rows])
        self.times = np.array([races[index][1][config] for index, config in self.rows])
        self.best = np.array([min(times.values()) for _, times in races])

    def predict(self, fit: Constants) -> np.ndarray:
        return np.concatenate([pricing_of(t).price(t, work, self.gpu, fit).total for t, work in self._parts])


def read(paths: list, gpu: hardware.Gpu) -> Timings:
    races = defaultdict(dict)
    for path in paths:
        with gzip.open(path, "rt") as file:
            for row in csv.DictReader(file):
                if row["config"] != "cublas":
                    races[path, row["problem"]][Config.parse(row["config"])] = float(row["time_us"])
    return Timings([(tw.Problem(**json.loads(key)), times) for (_, key), times in races.items()], gpu)


def fit(timings: Timings, used: np.ndarray | bool = True) -> Constants:
    """Least squares on log times. Errors that change the order within a race count most, and the fast configs'."""
    guess = np.log(Constants())
    bounds = np.array([BOUNDS.get(name, (1e-6, 1e6)) for name in Constants._fields]).T
    weight = (timings.best[timings.race] / timings.times) ** 2

    def residuals(x: np.ndarray) -> np.ndarray:
        error = np.log(timings.predict(Constants(*np.exp(x))) / timings.times)
        shared = np.bincount(timings.race, error * weight) / np.bincount(timings.race, weight)
        return np.concatenate([0.05 * (x - guess), used * np.sqrt(weight) * (error - 0.6 * shared[timings.race])])

    result = least_squares(
        residuals, guess, bounds=np.log(bounds), loss="soft_l1", f_scale=0.04, max_nfev=40, ftol=1e-4
    )
    return Constants(*(float(f"{value:.4g}") for value in np.exp(result.x)))


def efficiencies(timings: Timings, predicted: np.ndarray, top: int) -> np.ndarray:
    """Each race's best time, over the best among the model's `top` choices."""
    races = (np.flatnonzero(timings.race == index) for index in range(len(timings.races)))
    return timings.best / [
        timings.times[rows[np.argsort(predicted[rows], kind="stable")[:top]]].min() for rows in races
    ]


def score(timings: Timings, predicted: np.ndarray) -> dict[str, float]:
    first = efficiencies(timings, predicted, 1)
    return {
        "first choice": statistics.geometric_mean(first),
        "worst first choice": first.min(),
        "best of 8": statistics.geometric_mean(efficiencies(timings, predicted, 8)),
        "median error": float(np.median(abs(predicted / timings.times - 1))),
    }


def held_out(timings: Timings) -> np.ndarray:
    """Each prediction comes from a fit that saw no problem with its n and k."""
    pairs = sorted({(problem.n, problem.k) for problem, _ in timings.races})
    folds = np.array([pairs.index((problem.n, problem.k)) % FOLDS for problem, _ in timings.races])[timings.race]
    return np.choose(folds, [timings.predict(fit(timings, folds != fold)) for fold in range(FOLDS)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", nargs="+")
    parser.add_argument("--gpu", default=constants.CALIBRATED_ON)
    parser.add_argument("--write", action="store_true", help="replace the package's constants")
    arguments = parser.parse_args()
    gpu = hardware.named(arguments.gpu)
    timings = read(arguments.timings, gpu)
    fitted = fit(timings)
    text = json.dumps(fitted._asdict(), indent=2)
    print(text, f"\n{len(timings.races)} races, {len(timings.times)} timings. Held out:")
    for name, value in score(timings, held_out(timings)).items():
        print(f"{name:20} {value:.3f}")
    if arguments.write:
        Path(constants.__file__).with_name(f"{gpu.name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
