"""The figures of the model: how well it chooses, how fast it answers, and what it saves Triton's autotuner."""

import math

from benchmarks.figures.markdown import between, blocks, gpu_name, paragraph, shape, table

SHORT_US = 15
_SCORES = ["First choice", "Its worst", "Best of 8", "Median error"]
_BORROWED = "The same, with the H100's constants"
_TIMINGS = {
    "h100-sxm.triton.exhaustive": "Triton on the H100, all of {most_configs} configs",
    "h100-sxm.native": "The H100's native calibration",
    "h100-sxm.native.narrow": "The H100's `narrow` calibration",
    "h100-sxm.native.wide": "The H100's `wide` calibration",
    "h100-sxm.native.portable": "The H100's `portable` calibration",
    "h100-sxm.native.grouped": "Grouped 16-bit products on the H100, to which nothing is fitted",
    "h200.native": "The H200's native calibration",
    "h200.native, borrowed": _BORROWED,
    "h200.triton": "The H200's Triton calibration",
    "h200.triton, borrowed": _BORROWED,
}


def efficiency(results: dict) -> str:
    data = results["efficiency"]["data"]
    rows = [row for suite in data["scores"] for row in data[suite]]
    if wrong := [row["case"] for row in rows if row["failures"]]:
        raise ValueError(f"a kernel was wrong on {wrong[0]}")

    def share(choice: str) -> float:
        losses = [(math.log(row[choice] / row["best_us"]), row["best_us"] < SHORT_US) for row in rows]
        return sum(loss for loss, is_short in losses if is_short) / (sum(loss for loss, _ in losses) or 1)

    raced = between([row["raced"] for row in rows], "{}")
    return blocks(
        f"On an {gpu_name(results['efficiency'])}, with {raced} configs on each shape:",
        table(["Suite", *_SCORES], ([suite, *_scores(score)] for suite, score in data["scores"].items())),
        paragraph(
            f"Products of under {SHORT_US} µs carry {share('first_us'):.0%} of the first choice's loss,",
            f"and {share('best_of_8_us'):.0%} of the best of 8's.",
        ),
    )


def accuracy(results: dict) -> str:
    rows = [
        [_TIMINGS.get(name, name).format(**row), row["problems"], *_scores(row)]
        for name, row in results["accuracy"]["data"].items()
    ]
    return table(["Timings", "Problems", *_SCORES], rows)


def query_time(results: dict) -> str:
    data = results["query_time"]["data"]
    targets = data["targets"]
    aligned, unaligned = targets["native"]["aligned"], targets["native"]["unaligned"]
    shown = {
        f"`native`, about {round(aligned['configs'], -2):,} configs": aligned,
        f"`native` with unaligned rows, about {round(unaligned['configs'], -2):,} configs": unaligned,
    } | {f"`{target}`": rows["aligned"] for target, rows in targets.items() if target != "native"}
    cells = ([name, f"{row['median_us']:.0f}", f"{row['high_us']:.0f}"] for name, row in shown.items())
    first, slowest = data["first_us"], max(row["most_us"] for rows in targets.values() for row in rows.values())
    return blocks(
        f"On one core ({data['processor']}), in microseconds:",
        table(["Target", "Median", "95th percentile"], cells),
        f"A process's first query takes {first / 1e6:.1f} s, and the slowest after it {slowest / 1e6:.1f} s.",
    )


def triton_autotune(results: dict) -> str:
    def cells(problem: str, row: dict) -> list[str]:
        ways = row["tilewright"], row["exhaustive"]
        return [shape(problem), *(f"{way[measure]:.1f}" for measure in ("seconds", "us") for way in ways)]

    result = results["triton_autotune"]
    count, version = result["data"]["configs"], ".".join(result["stamp"]["triton"].split(".")[:2])
    headings = ["m x n x k", "Tuning, s", f"Timing all {count}, s", "Kernel, µs", f"The best of the {count}, µs"]
    return blocks(
        f"On an {gpu_name(result)} with Triton {version}:",
        table(headings, (cells(*each) for each in result["data"]["problems"].items())),
    )


def _scores(score: dict) -> list[str]:
    cells = "{first_choice:.3f} {worst_first_choice:.2f} {best_of_8:.3f} {median_error:.1%}"
    return cells.format(**score).split()
