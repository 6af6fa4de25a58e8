"""What a library knows about one problem."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilewright.errors import TilewrightError
from tilewright.hardware import Traits
from tilewright.kernels import Config, is_offered, kernels_to_store, why_unrunnable
from tilewright.kernels.quantize.stock import quantizers
from tilewright.problem import Epilogue, Problem
from tilewright.problem.product import canonical
from tilewright.runtime.kernel import Kernel


@dataclass(frozen=True)
class Entry:
    """The best config known for one problem on one GPU."""

    problem: Problem
    count: int  # how often the workload runs it
    gpu: str
    traits: Traits
    config: Config
    recipe: tuple[str, ...]  # the names of the kernels that it launches
    time_us: float
    measured: bool  # false where the time is the model's
    predicted_us: float
    cublas_us: float | None  # the rival's time, from the same race as time_us
    candidates: int  # how many of the model's best were tried: none for a prediction, or a choice within a Cover
    driver: str | None
    compiler: str | None
    version: str  # of Tilewright
    anchor: Config | None = None  # a fixed kernel, by which times from different runs can be compared
    anchor_us: float | None = None  # from the same race as time_us
    epilogues: tuple[Epilogue, ...] = ()  # others for which the config is compiled
    rival: str | None = None  # such as "torch._scaled_mm", or "cuBLAS in bf16" where torch has no such product

    def __post_init__(self) -> None:
        object.__setattr__(self, "rival", None if self.cublas_us is None else self.rival or "cuBLAS")

    @property
    def offered(self) -> bool:
        """Whether the tuner could choose its kernel now, and not only with another family forced."""
        return is_offered(self.config, canonical(self.problem), self.traits)

    def serves(self, epilogue: Epilogue) -> bool:
        listed = epilogue in self.epilogues and can_take(epilogue, self.problem, self.config, self.traits)
        return epilogue == self.problem.epilogue or listed

    def kernels(self) -> list[Kernel]:
        """All whose binaries the library should hold."""
        return kernels_with(self.epilogues, self.problem, self.config, self.traits)

    def to_dict(self) -> dict[str, Any]:
        """As `tilewright library show --json` lists it."""
        values = {name: value for name, value in vars(self).items() if name not in ("problem", "traits")}
        configs = {"config": str(self.config), "anchor": self.anchor and str(self.anchor)}
        lists = {"recipe": list(self.recipe), "epilogues": [str(epilogue) for epilogue in self.epilogues]}
        return self.problem.to_dict() | values | configs | lists


class Trial(NamedTuple):
    """What became of one candidate: the evidence behind an entry."""

    config: Config
    time_us: float | None = None
    failure: str | None = None


def shape_of(problem: Problem) -> Problem:
    """Equal for problems that can share a config's tuning."""
    return replace(canonical(problem), epilogue=Epilogue())


def can_take(epilogue: Epilogue, problem: Problem, config: Config, traits: Traits) -> bool:
    """Whether a config that was chosen for the problem also runs it with another epilogue."""
    try:
        other = replace(problem, epilogue=epilogue)
    except TilewrightError:  # a gate on an odd n, or what a chain or a contraction cannot have
        return False
    return why_unrunnable(config, other, traits) is None


def kernels_with(epilogues: tuple[Epilogue, ...], problem: Problem, config: Config, traits: Traits) -> list[Kernel]:
    taken = (epilogue for epilogue in epilogues if can_take(epilogue, problem, config, traits))
    problems = [problem, *(replace(problem, epilogue=epilogue) for epilogue in taken)]
    products = [kernel for each in problems for kernel in kernels_to_store(each, config)]
    return list(dict.fromkeys(products + quantizers(problem)))


def other_epilogues(problem: Problem, *lists: tuple[Epilogue, ...]) -> tuple[Epilogue, ...]:
    """All that are listed, in a fixed order, less the problem's own."""
    return tuple(sorted({epilogue for each in lists for epilogue in each} - {problem.epilogue}, key=str))
