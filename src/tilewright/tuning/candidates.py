"""Which configs the tuner tries for a problem, and which it prefers where they tie."""

from collections.abc import Collection, Iterable
from typing import Literal

from tilewright import model
from tilewright.errors import InvalidValueError
from tilewright.hardware import Gpu
from tilewright.kernels import Config, Recipe
from tilewright.model import search
from tilewright.model.candidates import tables
from tilewright.model.ranking import query_of
from tilewright.problem import Problem
from tilewright.problem.gemm import whole_number
from tilewright.problem.product import canonical

Top = int | Literal["all"]


def checked_top(top: object) -> Top:
    if isinstance(top, str):
        if top.strip().lower() != "all":
            raise InvalidValueError(f"top is {top!r}, but must be a whole number, or 'all'.")
        return "all"
    return whole_number("top", top, least=1)


def how_many(problem: Problem, gpu: Gpu, top: Top) -> int:
    """The configs that `top` asks for, if there are so many."""
    legal = sum(len(table.configs) for table in tables(canonical(problem), gpu))
    return legal if top == "all" else min(top, legal)


def first_choice(problem: Problem, gpu: Gpu, failed: Collection[Config]) -> model.Estimate:
    """The model's best kernel that has not failed. Unlike `suggest`, it never stops to compile the model."""
    seen = canonical(problem)
    found = [config for _, config in search.best(query_of(seen, gpu), tables(seen, gpu), 1 + len(failed))]
    barred = {config.compiled for config in failed}
    return model.estimate(problem, next((config for config in found if config.compiled not in barred), found[0]), gpu)


def by_preference(recipes: Iterable[Recipe], held: Collection[Config]) -> list[Config]:
    """No scratch memory first, then fewer launches, then a kernel that the library holds, then the given order."""
    ordered = sorted(recipes, key=lambda r: (r.scratch_bytes > 0, len(r.steps), r.config.compiled not in held))
    return [recipe.config for recipe in ordered]
