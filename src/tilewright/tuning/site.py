"""Where tuning takes place: for which GPU, with which compiler, and whether anything can be measured."""

import warnings
from dataclasses import dataclass

from tilewright.errors import CompileError, TilewrightWarning, UnsupportedError
from tilewright.hardware import Gpu
from tilewright.kernels import why_unsupported
from tilewright.problem import Problem, Workload
from tilewright.runtime.cuda.driver import driver_version
from tilewright.runtime.device import Compiler
from tilewright.runtime.nvrtc import Nvrtc
from tilewright.runtime.present import GpuName, present_gpu, resolve_gpu
from tilewright.tuning.supervisor import CUDA


def find_compiler() -> Compiler | None:
    try:
        _ = Nvrtc().version
    except CompileError:
        return None
    return Nvrtc()


def notice(message: str) -> None:
    warnings.warn(message, TilewrightWarning, stacklevel=3)


@dataclass(frozen=True)
class Site:
    gpu: Gpu
    compiler: Compiler | None
    opener: str | None = None  # names the function that opens the Device in the measuring process; None if no GPU
    driver: str | None = None

    @classmethod
    def find(cls, gpu: GpuName) -> "Site":
        """Measures only if the wanted GPU is the present one."""
        wanted, present, compiler = resolve_gpu(gpu), present_gpu(), find_compiler()
        if compiler is None or present is None or not present.traits.matches(wanted.traits):
            return cls(wanted, compiler)
        return cls(present, compiler, CUDA, driver_version())

    def servable(self, workload: Workload) -> list[Problem]:
        """The problems that have kernels here. The others get a notice each, unless there are no others."""
        reasons = {p: "it has a size of 0" if p.empty else why_unsupported(p, self.gpu) for p in workload}
        refused = [f"{problem}: {reason}." for problem, reason in reasons.items() if reason]
        if refused and len(refused) == len(reasons):
            raise UnsupportedError(f"no kernel serves {refused[0]}")
        for message in refused:
            notice(f"skipping {message}")
        return [problem for problem, reason in reasons.items() if not reason]
