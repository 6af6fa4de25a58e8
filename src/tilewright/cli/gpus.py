"""tilewright gpus and tilewright calibrate"""

import time
from typing import Annotated, Any

import typer
from typer import Argument, Option

from tilewright import hardware
from tilewright.cli import options, output
from tilewright.hardware import Rates
from tilewright.model.calibration import constants_for
from tilewright.problem import Problem
from tilewright.runtime.present import present_gpu, resolve_gpu
from tilewright.tuning import calibrator, survey

_FIGURES = {"sms": "SMs", "clock_mhz": "MHz", "dram_gbs": "GB/s", "l2_mib": "L2 MiB", "shared_kib": "shared KiB"}


def gpus(
    names: Annotated[list[str] | None, Argument(metavar="[GPU]...", help="Names, or files that describe GPUs.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the GPUs that the model knows, and the present one."""
    present = present_gpu()
    known = hardware.catalogue() | ({present.name: present} if present else {})
    listed: list[dict[str, Any]] = [
        hardware.describe(gpu) | {"present": gpu == present, "calibrated": _calibrated(gpu)}
        for gpu in (map(resolve_gpu, names) if names else known.values())
    ]
    if as_json:
        output.print_json(listed)
        return
    rows = []
    for gpu in listed:
        figures = {key: gpu[key] for key in _FIGURES} | {key: gpu["tflops"].get(key) for key in Rates._fields}
        doubts = {*gpu["unconfirmed"], *(Rates._fields if "tflops" in gpu["unconfirmed"] else ())}
        cells = [f"{value:.5g}{'?' * (key in doubts)}" if value else "-" for key, value in figures.items()]
        basis = f"calibrated: {', '.join(gpu['calibrated'])}" if gpu["calibrated"] else "datasheet"
        rows.append([gpu["name"] + " (present)" * gpu["present"], gpu["arch"], *cells, basis])
    output.print_table(["GPU", "arch", *(f">{name}" for name in (*_FIGURES.values(), *Rates._fields)), "model"], rows)
    print("Types are in dense TFLOP/s. A ? marks a figure that no datasheet confirms.")


def _calibrated(gpu: hardware.Gpu) -> list[str]:
    """In the words of `calibrate`: the families of native kernels, and "triton"."""
    return [name for name in (*survey.families_of(gpu), "triton") if name in constants_for(gpu).calibrated]


def calibrate(
    target: Annotated[str | None, Option(help="native or triton. [default: native, or that of --from]")] = None,
    budget: Annotated[str | None, Option(help=f"Time to measure. [default: {calibrator.DEFAULT_BUDGET}]")] = None,
    timings: Annotated[
        list[str] | None, Option("--from", metavar="FILE", help="Fit saved timings instead. May be repeated.")
    ] = None,
    gpu: options.GpuName = None,
    folder: Annotated[
        str | None, Option("--output", "-o", metavar="FOLDER", help="[default: the one that the model reads]")
    ] = None,
    as_json: options.Json = False,
    family: Annotated[
        str | None, Option(help="Of native kernels: hopper, narrow, wide or portable. [default: the GPU's main one]")
    ] = None,
) -> None:
    """Fit the model to this GPU, in under three minutes, and save its constants."""
    started, races = time.monotonic(), []

    def note(problem: Problem, times: dict[Any, float]) -> None:
        races.append(len(times))
        if len(races) % 25 == 0:
            output.say(f"[{time.monotonic() - started:.0f} s] {sum(races)} timings on {len(races)} problems")

    try:
        result = calibrator.calibrate(
            target, budget=budget, timings=timings or (), gpu=gpu, folder=folder, progress=note, family=family
        )
    except KeyboardInterrupt:
        output.say("Stopped. The constants are as they were.")
        raise typer.Exit(130) from None
    output.say(f"Done in {time.monotonic() - started:.1f} s.")
    if as_json:
        scores = {"before": result.before._asdict(), "after": result.after._asdict()}
        output.print_json(result._asdict() | scores | {"path": str(result.path)})
        return
    print(f"Fitted {result.target} on {result.gpu} to {result.timings} timings of {result.problems} problems.")
    print(f"On problems kept out of the fit:\n  before: {result.before}\n  after:  {result.after}")
    print(f"Saved {result.path}, with the timings beside it.")
