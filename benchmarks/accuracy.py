"""Scores the model on the timings in data/, with no GPU. Each (n, k) is kept out of the fit that predicts it.

Usage: python -m benchmarks.accuracy [RESULTS.json]
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.output import parser_with_output, save
from tilewright import hardware
from tilewright.kernels.table import Column
from tilewright.model.calibration import constants_for
from tilewright.model.fitting import Score, Timings
from tilewright.tuning import timings_file

FOLDS = 4
NAMES = (
    "h100-sxm.triton.exhaustive",
    "h100-sxm.native",
    *(f"h100-sxm.native.{family}" for family in ("narrow", "wide", "portable", "grouped")),
    "h200.native",
    "h200.triton",
)


def stored(name: str) -> Timings:
    """`name` starts with that of the GPU."""
    races = timings_file.read(Path(__file__).with_name("data") / f"{name}.csv.gz")
    return Timings(races, hardware.named(name.partition(".")[0]))


def rows(name: str) -> Iterator[tuple[str, dict]]:
    """Another GPU's timings are also scored with the constants that an uncalibrated one borrows."""

    def row(predicted: Column) -> dict:
        most = max(len(race.times) for race in timings.races)
        return {"problems": len(timings.races), "most_configs": most, **timings.score(predicted)._asdict()}

    timings, shipped = stored(name), constants_for(hardware.named(hardware.DEFAULT_GPU)).families
    is_fitted = not name.endswith(".grouped")
    yield name, row(timings.held_out(FOLDS) if is_fitted else timings.predict(shipped))
    if timings.gpu.name != hardware.DEFAULT_GPU:
        yield f"{name}, borrowed", row(timings.predict(shipped))


if __name__ == "__main__":
    output, results = parser_with_output(__doc__).parse_args().output, {}
    for label, found in (each for name in NAMES for each in rows(name)):
        print(f"{label}:", Score(*(found[field] for field in Score._fields)), flush=True)
        results[label] = found
    save(output, results)
