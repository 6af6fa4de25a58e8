"""tilewright suggest"""

from typing import Annotated

from typer import Option

from tilewright import model
from tilewright.cli import options, output
from tilewright.problem import Problem


def suggest(
    m: options.Size,
    n: options.Size,
    k: options.Size,
    dtype: options.Dtype = "bf16",
    out_dtype: options.OutDtype = None,
    layout: options.Layout = "nt",
    batch: options.Batch = 1,
    epilogue: options.Epilogue = None,
    batch_invariant: options.BatchInvariant = False,
    gpu: options.GpuName = None,
    target: Annotated[str, Option(help="Whose kernels to rank.")] = "native",
    top: Annotated[int, Option(help="How many configs to list.")] = 8,
    config: Annotated[list[str] | None, Option(help="Rank only this config. May be repeated.")] = None,
    explain: Annotated[bool, Option("--explain", help="Show the terms of each time.")] = False,
    as_json: options.Json = False,
) -> None:
    """Predict the fastest configs for D[M,N] = A[M,K] @ B[K,N]. Needs no GPU."""
    problem = Problem(
        m,
        n,
        k,
        dtype=dtype,
        out_dtype=out_dtype,
        layout=layout,
        batch=batch,
        epilogue=epilogue,
        batch_invariant=batch_invariant,
    )
    estimates = model.suggest(problem, gpu, target, top, among=config or None)
    if as_json:
        output.print_json([vars(e) | {"config": str(e.config), "bound": e.bound} for e in estimates])
        return
    first = estimates[0]
    print(f"{problem} on {first.gpu}, predicted" + ("" if first.calibrated else " from its datasheet"))
    rows = [
        [e.config, output.microseconds(e.time_us), f"{problem.flops / e.time_us / 1e6:.1f}", e.bound] for e in estimates
    ]
    output.print_table(["config", ">us", ">TFLOP/s", "bound by"], rows)
    output.print_layouts([problem])
    for estimate in estimates if explain else ():
        print(f"\n{estimate.config}\n{estimate.explain()}")
