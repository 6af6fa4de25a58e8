"""The native configs that the model ranks for a problem: a Table for each family that serves it."""

import functools
import json
from importlib import resources

from tilewright.hardware import Gpu
from tilewright.kernels import Config
from tilewright.kernels.hopper import rules as hopper_rules
from tilewright.kernels.hopper import space as hopper_space
from tilewright.kernels.hopper.config import HopperConfig
from tilewright.kernels.simt import rules as simt_rules
from tilewright.kernels.simt import space as simt_space
from tilewright.kernels.table import Table
from tilewright.problem import Problem
from tilewright.problem.gemm import FULL_ALIGNMENT


def tables(problem: Problem, gpu: Gpu, core: bool = False) -> list[Table]:
    """All that is legal and worth ranking, or only the `core` set of untuned calls. Tensor cores come first."""
    invariant = problem.batch_invariant
    if problem.dtype not in hopper_rules.OPERAND_TYPES:
        return [_simt(gpu, simt_rules.invariant_ways(problem.k) if invariant else None)]
    a, b, _ = problem.alignments
    unaligned = "A" * (a < FULL_ALIGNMENT) + "B" * (b < FULL_ALIGNMENT)
    split = hopper_rules.invariant_split(problem.n, problem.k) if invariant else None
    hopper = _hopper(gpu, problem.layout, unaligned, split, core)
    return hopper if invariant else [*hopper, _simt(gpu, None)]


@functools.cache
def _hopper(gpu: Gpu, layout: str, unaligned: str, split: int | None, core: bool) -> list[Table]:
    """One table, or none where nothing fits the GPU."""
    configs = _core(gpu, layout) if core else hopper_space.space(layout, unaligned, gpu)
    suited = (
        config for config in configs if hopper_space.suits(config, layout, unaligned) and config.cluster <= gpu.sms
    )
    kept = [config for config in suited if split is None or (config.split_k == split and not config.stream)]
    return [Table(kept)] if kept else []


@functools.cache
def _core(gpu: Gpu, layout: str) -> tuple[HopperConfig, ...]:
    """core.json is written by benchmarks/core.py."""
    listed = map(Config.parse, json.loads(resources.files(__package__).joinpath("core.json").read_bytes())[layout])
    fitted = (hopper_space.fitted(c, gpu, c.shared_bytes) for c in listed if isinstance(c, HopperConfig))
    return tuple(config for config in fitted if config)


@functools.cache
def _simt(gpu: Gpu, ways: int | None) -> Table:
    return Table([c for c in simt_space.space(gpu) if ways is None or (c.ways == ways and not c.stream)])
