"""What the model examples share: timing side by side, and the distance from an FP32 result."""

import statistics
from collections.abc import Callable

import torch


def milliseconds(steps: dict[str, Callable[[], object]], repeats: int, rounds: int = 7) -> dict[str, float]:
    """Each step's median time. They take turns, since a GPU's speed drifts, and the first round only warms up."""
    laps: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds + 1):
        for name, step in steps.items():
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            for _ in range(repeats):
                step()
            end.record()
            end.synchronize()
            laps[name].append(start.elapsed_time(end) / repeats)
    return {name: statistics.median(times[1:]) for name, times in laps.items()}


def distance(result: torch.Tensor, reference: torch.Tensor) -> float:
    return float((result.float() - reference).norm() / reference.float().norm())


def report(times: dict[str, float], errors: dict[str, float]) -> None:
    """The first of each is torch's own. Fails if another result is much further from FP32 than that."""
    first = next(iter(times))
    for name, time in times.items():
        error = f"{errors[name]:.2e} from FP32" if name in errors else ""
        print(f"{name:24}{time:8.3f} ms {times[first] / time:6.3f}x   {error}", flush=True)
    if not all(error < 1.5 * errors[first] for error in errors.values()):
        raise SystemExit("The results differ by more than rounding.")
