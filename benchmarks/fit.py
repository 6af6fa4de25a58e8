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
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

import tilewright as tw
from tilewright import hardware
from tilewright.kernels import Config
from tilewright.kernels.hopper import work
from tilewright.model import constants
from tilewright.model.constants import Constants
from tilewright.model.terms import price

FOLDS = 4
# What is physically possible. The tensor cores beat their rating only by the ratio of the boost clock to the rated one.
BOUNDS = {
    "tensor_efficiency": (0.5, 1.09),
    "dram_efficiency": (0.5, 1),
    "repack_efficiency": (0.1, 1),
    "overlap_exponent": (0.1, 1),
    "exposed_epilogue": (0.01, 1),
    "burst_us": (5, 1e4),
}


class Sample(NamedTuple):
    """The configs that were timed in one race."""

    problem: tw.Problem
    table: work.Table
    work: work.Work
    times: np.ndarray


def read(paths: list, gpu: hardware.Gpu) -> list[Sample]:
    races = defaultdict(dict)
    for path in paths:
        with gzip.open(path, "rt") as file:
            for row in csv.DictReader(file):
                if row["config"] != "cublas":
                    races[path, row["problem"]][Config.parse(row["config"])] = float(row["time_us"])
    samples = []
    for (_, key), times in races.items():
        problem, table = tw.Problem(**json.loads(key)), work.Table(list(times))
        samples.append(Sample(problem, table, work.count(problem, table, gpu), np.array(list(times.values()))))
    return samples


def predict(sample: Sample, gpu: hardware.Gpu, fit: Constants) -> np.ndarray:
    return price(sample.problem, sample.table, sample.work, gpu, fit).total


def fit(samples: list[Sample], gpu: hardware.Gpu, start: Constants) -> Constants:
    """Least squares on log times. Errors that change the order within a race count most, and the fast configs'."""
    guess = np.log(Constants())
    bounds = np.array([BOUNDS.get(name, (1e-6, 1e6)) for name in Constants._fields]).T

    def residuals(x: np.ndarray) -> np.ndarray:
        parts, trial = [0.05 * (x - guess)], Constants(*np.exp(x))
        for sample in samples:
            error = np.log(predict(sample, gpu, trial) / sample.times)
            weight = (sample.times.min() / sample.times) ** 2
            parts.append(np.sqrt(weight) * (error - 0.6 * np.average(error, weights=weight)))
        return np.concatenate(parts)

    result = least_squares(
        residuals, np.log(start), bounds=np.log(bounds), loss="soft_l1", f_scale=0.04, max_nfev=30, ftol=1e-4
    )
    return Constants(*(float(f"{value:.4g}") for value in np.exp(result.x)))


def score(samples: list[Sample], predictions: list[np.ndarray]) -> dict[str, float]:
    """Efficiency is the best time in a race over the time of the model's choice, as a geometric mean."""
    pairs = [(sample.times, predicted) for sample, predicted in zip(samples, predictions, strict=True)]

    def efficiency(top: int) -> list[float]:
        return [times.min() / times[np.argsort(predicted, kind="stable")[:top]].min() for times, predicted in pairs]

    return {
        "first choice": statistics.geometric_mean(efficiency(1)),
        "worst first choice": min(efficiency(1)),
        "best of 8": statistics.geometric_mean(efficiency(8)),
        "median error": float(np.median(np.concatenate([abs(predicted / times - 1) for times, predicted in pairs]))),
    }


def held_out(samples: list[Sample], gpu: hardware.Gpu, start: Constants) -> list[np.ndarray]:
    """Each sample's predictions, from a fit that saw no problem with its n and k."""
    pairs = sorted({(sample.problem.n, sample.problem.k) for sample in samples})
    folds = [pairs.index((sample.problem.n, sample.problem.k)) % FOLDS for sample in samples]
    fits = [fit([s for s, f in zip(samples, folds, strict=True) if f != fold], gpu, start) for fold in range(FOLDS)]
    return [predict(sample, gpu, fits[fold]) for sample, fold in zip(samples, folds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", nargs="+")
    parser.add_argument("--gpu", default=constants.CALIBRATED_ON)
    parser.add_argument("--write", action="store_true", help="replace the package's constants")
    arguments = parser.parse_args()
    gpu = hardware.named(arguments.gpu)
    samples = read(arguments.timings, gpu)
    fitted = fit(samples, gpu, Constants())
    text = json.dumps(fitted._asdict(), indent=2)
    print(text, f"\n{len(samples)} races, {sum(len(sample.times) for sample in samples)} timings. Held out:")
    for name, value in score(samples, held_out(samples, gpu, Constants())).items():
        print(f"{name:20} {value:.3f}")
    if arguments.write:
        Path(constants.__file__).with_name(f"{gpu.name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
