"""Which config a call gets: the caller's, else the library's, else the model's. It never depends on earlier calls."""

from typing import Any, NamedTuple

from tilewright import model
from tilewright.errors import warn
from tilewright.hardware import Gpu
from tilewright.kernels import Config, confined, lower, require_legal, require_supported, why_illegal
from tilewright.kernels.families import FORCING
from tilewright.library import Entry
from tilewright.library.active import Active
from tilewright.problem import Problem
from tilewright.problem.product import Product

# A kernel of the library suits an unlisted problem unless the model expects it to be this much slower than a new one.
_SUITABLE = 1.15


class Choice(NamedTuple):
    config: Config
    reason: str


def choose(product: Product, problem: Problem, config: Any, gpu: Gpu, active: Active | None) -> Choice:
    require_supported(problem, gpu)
    if config is not None:
        return Choice(require_legal(Config.parse(config), problem, gpu), "given by the caller")
    if active is not None and not problem.empty and (choice := _from_library(product, problem, gpu, active)):
        return choice
    return Choice(model.untuned(problem, gpu).config, "the model's best among the core configs")


def _from_library(product: Product, problem: Problem, gpu: Gpu, active: Active) -> Choice | None:
    def is_stored(config: Config) -> bool:
        return all(active.library.binary(kernel, gpu.arch) for kernel in lower(product, config).kernels)

    library = active.library
    entry, cover = library.find(problem, gpu), library.find_cover(problem, gpu)
    listed = [result for result in (entry, cover) if result is not None]
    if problem.batch_invariant and not all(result.offered for result in listed):
        message = (
            f"{library.path} has {problem} from a run with another {FORCING}, whose kernels give other bits. "
            "They are not used. Set that variable as it was, or tune again."
        )
        warn(message)
        listed = [result for result in listed if result.offered]
    listed.sort(key=lambda result: (not result.serves(problem.epilogue), not result.measured))
    if not listed or not listed[0].serves(problem.epilogue):
        library.note_miss(problem)
    for result in listed:
        how = "measured" if result.measured else "predicted"
        if isinstance(result, Entry):
            offered, reason = [result.config], f"the {how} best for {result.problem}"
        else:
            offered, reason = result.rank(problem, gpu), f"the best of the {how} kernels for {result.span}"
        for config in offered:  # one that was tuned for another epilogue may not take this one
            if why_illegal(config, problem, gpu) is None and (not active.strict or is_stored(config)):
                return Choice(config, f"{reason}, from {library.path}")

    known = {entry.config.compiled for entry in library.entries_for(gpu)}
    known.update(config for cover in library.covers_for(gpu) for config in cover.configs)
    if not known:
        message = f"{library.path} has nothing for this GPU ({gpu.name}). Run tilewright tune here to add it."
        warn(message)
    fitted = (confined(config, problem, gpu.traits) for config in known)
    configs = {config for config in fitted if why_illegal(config, problem, gpu) is None}
    limit = float("inf") if active.strict else _SUITABLE * model.untuned(problem, gpu).time_us
    for candidate in model.rank(problem, gpu, sorted(configs, key=str)):
        if candidate.time_us <= limit and is_stored(candidate.config):
            return Choice(candidate.config, f"the model's best among the kernels in {library.path}")
    return None
