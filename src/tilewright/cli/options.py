"""Arguments and options that several commands share."""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from tilewright.errors import InvalidValueError
from tilewright.problem import Problem, Workload
from tilewright.workloads.reading import Reading
from tilewright.workloads.sources import gather

Workloads = Annotated[
    list[str],
    Argument(metavar="WORKLOAD...", help="Shapes such as 16x4096x4096, CSV files, model configs, traces or BLAS logs."),
]
Tokens = Annotated[str | None, Option(help="For a model's config: rows in each product, such as 1,64,2048 or 1:8192.")]
Tp = Annotated[
    int | None, Option("--tp", help="For a model's config: one GPU's share when this many split each layer.")
]
Training = Annotated[bool, Option("--training", help="For a model's config: add the backward pass.")]
Fused = Annotated[bool, Option("--fused", help="For a model's config: join q, k and v, and gate and up.")]
WorkloadDtype = Annotated[str | None, Option("--dtype", help="The type, where a workload gives none. [default: bf16]")]
WorkloadLayout = Annotated[str | None, Option("--layout", help="The layout, where it gives none. [default: nt]")]

Size = Annotated[int, Argument(show_default=False)]
Dtype = Annotated[str, Option(help="The operands' type.")]
OutDtype = Annotated[str | None, Option(help="The result's type. [default: the operands']")]
Layout = Annotated[str, Option(help="For A and B: n is row-major, t is stored transposed. x @ w.T is nt.")]
Batch = Annotated[int, Option(help="How many such products.")]
Epilogue = Annotated[str | None, Option(help="Such as bias+gelu, or c.")]
BatchInvariant = Annotated[bool, Option("--batch-invariant", help="Only kernels whose bits do not depend on m.")]

GpuName = Annotated[
    str | None, Option("--gpu", help="Such as h200, or a file that describes one. [default: the present GPU]")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def read(
    sources: list[str],
    tokens: str | None,
    dtype: str | None,
    layout: str | None,
    invariant: bool,
    *,
    tp: int | None = None,
    training: bool = False,
    fused: bool = False,
    originals: dict[Problem, Problem] | None = None,
) -> Workload:
    """`originals` is filled with how CUTLASS's files wrote the problems that were read as their transposes."""
    for source in sources:
        if source.startswith("-") and not source[1:2].isdigit():
            raise InvalidValueError(f"there is no option {source}. --help lists those that there are.")
    reading = Reading(tokens=tokens, dtype=dtype, layout=layout, tp=tp, training=training, fused=fused)
    workload = gather(sources, reading)
    if originals is not None:
        originals |= reading.originals
    return workload.map(lambda problem: replace(problem, batch_invariant=True)) if invariant else workload
