"""The generated parts of the docs: what each needs, and the function that writes it from just those results."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.figures import chart, costs, models, predictions, products, suites


class Region(NamedTuple):
    write: Callable[[dict], str]
    needs: tuple[str, ...]


_OF_ONE = {
    "token_range": costs.token_range,
    "scaled": products.scaled,
    "quantize": costs.quantize,
    "precisions": products.precisions,
    "contractions": products.contractions,
    "permute": costs.permute,
    "complex": products.complex_products,
    "planar": products.planar,
    "chain": products.chain,
    "epilogues": products.epilogues,
    "summa": costs.summa,
    "tensor_parallel": costs.tensor_parallel,
    "starts": costs.starts,
    "host_time": costs.host_time,
    "efficiency": predictions.efficiency,
    "accuracy": predictions.accuracy,
    "query_time": predictions.query_time,
    "triton_autotune": predictions.triton_autotune,
}
REGIONS = {name: Region(write, (name,)) for name, write in _OF_ONE.items()} | {
    "models": Region(models.steps, models.BENCHMARKS),
    "chart": Region(lambda _: chart.image(chart.PATH.removeprefix("docs/")), suites.BENCHMARKS),
    "suites": Region(suites.against_cublas, suites.BENCHMARKS),
    "rivals": Region(suites.against_rivals, ("dense", "ragged", "cliffs")),
    "errors": Region(products.errors, ("precisions",)),
    "losses": Region(suites.losses, suites.BENCHMARKS),
    "invariance": Region(suites.invariance, ("dense",)),
    "tuning_time": Region(costs.tuning_time, ("tuning_time", "predicting_time")),
    "headline": Region(suites.headline, suites.BENCHMARKS),
    "headline_chart": Region(lambda _: chart.image(chart.PATH), suites.BENCHMARKS),
    "headline_models": Region(models.headline, models.BENCHMARKS),
    "headline_types": Region(products.headline, ("scaled", "precisions")),
}
