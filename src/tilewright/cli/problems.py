"""tilewright problems"""

from tilewright.cli import options, output


def problems(
    workloads: options.Workloads,
    tokens: options.Tokens = None,
    tp: options.Tp = None,
    training: options.Training = False,
    fused: options.Fused = False,
    dtype: options.WorkloadDtype = None,
    layout: options.WorkloadLayout = None,
    batch_invariant: options.BatchInvariant = False,
    as_json: options.Json = False,
) -> None:
    """List the problems that workloads hold."""
    workload = options.read(workloads, tokens, dtype, layout, batch_invariant, tp=tp, training=training, fused=fused)
    if as_json:
        output.print_json(workload.to_dicts())
        return
    rows = [[*output.problem_cells(problem), count] for problem, count in workload.counts.items()]
    output.print_table([*output.PROBLEM_HEADINGS, ">count"], rows)
    output.print_layouts(workload)
    if workload.spans:
        print("These include samples of the ranges that a library is to serve:")
        for span in workload.spans:
            print(f"  {span}")
