"""tw.calibrate: time a survey on this GPU, fit the model's constants to it, and save both."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.errors import DeviceError, InvalidTypeError, InvalidValueError, UnsupportedError, unknown, warn
from tilewright.hardware import Gpu
from tilewright.kernels.families import FORCING, HOPPER, PORTABLE, forced_family
from tilewright.kernels.table import family_of
from tilewright.model import calibration, targets
from tilewright.model.fitting import Race, Score, Timings, fold
from tilewright.model.pricing import PRICINGS
from tilewright.model.ranking import judge
from tilewright.problem import Problem
from tilewright.runtime.cuda.driver import driver
from tilewright.runtime.nvrtc import INSTALL_HINT
from tilewright.runtime.present import GpuName, resolve_gpu
from tilewright.tuning import rigs, survey, timings_file
from tilewright.tuning.budget import seconds_in
from tilewright.tuning.site import Site

DEFAULT_BUDGET = "130s"  # which leaves time to fit within three minutes
LEAST_PROBLEMS = 20
_FOLDS = 4
_NOISE = 0.005  # a smaller loss of efficiency gets no notice
_RIGS = {"native": rigs.native, "triton": rigs.triton}

File = str | os.PathLike[str]
_Listener = Callable[[Problem, dict[Any, float]], None]


class Calibrated(NamedTuple):
    """The scores are on a quarter of the (n, k) pairs, and `after` comes from a fit that saw none of those."""

    path: Path
    gpu: str
    target: str
    problems: int
    timings: int
    before: Score  # of the constants that were in use
    after: Score


def calibrate(
    target: str | None = None,
    *,
    budget: float | str | None = None,
    timings: Sequence[File] | File = (),
    gpu: GpuName = None,
    folder: File | None = None,
    progress: _Listener | None = None,
    family: str | None = None,
) -> Calibrated:
    """Fit the model to the present GPU, and use the result from now on, in this process and in later ones.

    It measures for `budget` (seconds, or text such as "2m"), and saves the constants and the timings in `folder`.
    `target` is "native", the default, or "triton". Given files of `timings`, it takes their target, measures
    nothing, and fits those for `gpu`. Native kernels are measured a `family` at a time. Hopper has "hopper", the
    default; "narrow" for FP8, FP4 and int8; "wide" for fp32 on tensor cores; and "portable". Others have just the last.
    `progress` is called with each problem that has been measured, and a dict of its configs' microseconds.

    >>> print(calibrate(budget="2m").after)  # doctest: +SKIP
    """
    if progress is not None and not callable(progress):
        raise InvalidTypeError(f"progress is {progress!r}, but must be a function, such as print.")
    asked = None if target is None else targets.named(target)
    _require_surveyed(asked)
    if family is not None and (timings or asked not in (None, targets.NATIVE)):
        raise InvalidValueError("family chooses which native kernels are measured, so it goes with no files or target.")
    where = calibration.directory() if folder is None else _path("folder", folder)
    files = [_path("timings", file) for file in (timings if isinstance(timings, list | tuple) else [timings])]
    if not files:
        seconds = seconds_in(DEFAULT_BUDGET if budget is None else budget)
        driver()  # says why, if there is no GPU
        return run(Site.find(gpu), (asked or targets.NATIVE).name, seconds, where, progress, family)
    if budget is not None:
        raise InvalidValueError("budget is given, but with timings from files there is nothing to measure.")
    races, record = [race for file in files for race in timings_file.read(file)], resolve_gpu(gpu)
    found = targets.of_configs([config for race in races for config in race.times], asked)
    _require_surveyed(found)
    for race in races:
        if refusals := judge(race.problem, record, found, race.times.keys())[1]:
            raise InvalidValueError(f"these timings cannot be {record.name}'s: {next(iter(refusals.values()))}")
    return _fit(races, record, found.name, where, {})


def run(
    site: Site,
    target: str,
    seconds: float,
    folder: Path,
    progress: _Listener | None = None,
    family: str | None = None,
) -> Calibrated:
    if site.compiler is None:
        raise DeviceError(f"NVRTC is not installed, so nothing can be checked or timed. {INSTALL_HINT}")
    if site.opener is None:
        raise DeviceError(f"{site.gpu.name} is not the present GPU, so it cannot be measured. Leave the name out.")
    offered = survey.families_of(site.gpu)
    if family not in (None, *offered):
        raise unknown(f"family to calibrate on {site.gpu.name}", family, offered)
    family, forced = family or offered[0], forced_family()
    if target == "native" and forced and forced is not (PORTABLE if family == "portable" else HOPPER):
        raise InvalidValueError(f"{FORCING} is {forced.name}, which rules out the {family} kernels. Unset it.")
    calibration.require_writable(folder)
    heats = survey.native(site.gpu, family) if target == "native" else survey.triton(site.gpu)
    deadline, races = time.monotonic() + seconds, []
    with contextlib.closing(_RIGS[target](heats, site)) as results:
        for race in results:
            races += [race] * bool(race.times)
            if progress:
                progress(race.problem, dict(race.times))
            if time.monotonic() > deadline:
                break
    return _fit(races, site.gpu, target, folder, {"driver": site.driver, "compiler": site.compiler.version})


def _fit(races: list[Race], gpu: Gpu, target: str, folder: Path, facts: dict[str, Any]) -> Calibrated:
    kept_out, others = ([race for race in races if (fold(race.problem, _FOLDS) == 0) == out] for out in (True, False))
    if len(races) < LEAST_PROBLEMS or not (kept_out and others):
        raise InvalidValueError(
            f"{len(races)} problems were timed, but a fit needs {LEAST_PROBLEMS} or more, of varied n and k. "
            "Nothing was saved. Allow a larger budget."
        )
    first, *others_timed = {PRICINGS[family_of(config)].name for race in races for config in race.times}
    suffix = f".{first}" * (not others_timed and first in survey.families_of(gpu)[1:])
    timings_file.write(folder / f"{gpu.name}.{target}{suffix}.csv.gz", races)
    in_use, test = dict(calibration.constants_for(gpu).families), Timings(kept_out, gpu)
    partial = Timings(others, gpu).fit()
    before, after = (test.score(test.predict(constants)) for constants in (in_use, in_use | partial))
    earlier = calibration.stored_in(folder, gpu, target)  # no others, which would hide a later release's
    constants = {**(earlier.constants if earlier else {}), **Timings(races, gpu).fit(start=partial)}
    counts = {"problems": len(races), "timings": _count(races)}
    path = calibration.write(folder, gpu, target, constants, facts | counts)
    if after.first_choice < before.first_choice - _NOISE:
        warn(
            f"the new constants chose worse than those in use: {after.first_choice:.3f} against "
            f"{before.first_choice:.3f}. Unless those were fitted to these timings, remove {path} or measure longer."
        )
    return Calibrated(path, gpu.name, target, len(races), _count(races), before, after)


def _require_surveyed(target: targets.Target | None) -> None:
    if target and target.name not in _RIGS:
        raise UnsupportedError(f"the target is {target.name}, but only {' and '.join(_RIGS)} can be calibrated.")


def _count(races: Iterable[Race]) -> int:
    return sum(len(race.times) for race in races)


def _path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InvalidTypeError(f"{name} is {value!r}, but must be a path.")
    return Path(os.fsdecode(value))
