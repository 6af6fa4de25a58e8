"""Reads what the examples print."""

import re
from pathlib import Path

_STEP = re.compile(r"(?P<name>\S.*?) +(?P<ms>[\d.]+) ms +[\d.]+x(?: +(?P<distance>\S+) from FP32)?")
_BATCH = re.compile(r"A batch of (\d+):")
_APART = re.compile(r"gradients are (\S+) apart")
_TUNING = re.compile(
    r"(?P<problem>.+), (?P<way>\w+): tuned in (?P<seconds>[\d.]+) s, runs in (?P<us>[\d.]+) us, as (?P<config>\S+)"
)
_EXHAUSTED = re.compile(r"(\d+) configs to exhaust")


def steps(output: Path, log: Path) -> dict:
    """Each contestant's time and distance from FP32, by batch. GPT-2's one batch has no name."""
    batch, found = "", {}
    for line in (text := log.read_text(errors="replace")).splitlines():
        if heading := _BATCH.match(line):
            batch = heading[1]
        elif step := _STEP.match(line):
            distance = step["distance"] and float(step["distance"])
            found.setdefault(batch, {})[step["name"]] = {"ms": float(step["ms"]), "distance": distance}
    if not found:
        raise ValueError("it printed no times")
    return {"batches": found} | ({"apart": float(apart[1])} if (apart := _APART.search(text)) else {})


def tunings(output: Path, log: Path) -> dict:
    """Of Triton's example: the seconds of each way's tuning and its kernel's time, by problem."""
    text, found = log.read_text(errors="replace"), {}
    for tuning in filter(None, map(_TUNING.match, text.splitlines())):
        times = {"seconds": float(tuning["seconds"]), "us": float(tuning["us"]), "config": tuning["config"]}
        found.setdefault(tuning["problem"], {})[tuning["way"]] = times
    if not (found and (count := _EXHAUSTED.search(text))):
        raise ValueError("it printed no times")
    return {"configs": int(count[1]), "problems": found}
