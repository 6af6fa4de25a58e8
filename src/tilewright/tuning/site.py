"""Where tuning takes place: for which GPU, with which compiler, and whether anything can be measured."""

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.errors import CompileError, UnsupportedError, warn
from tilewright.hardware import Gpu
from tilewright.kernels import judge_for, require_supported
from tilewright.kernels.shape import Shape
from tilewright.model.ranking import why_too_large
from tilewright.problem import Problem, Workload
from tilewright.runtime import nvrtc, triton
from tilewright.runtime.cuda import driver as cuda
from tilewright.runtime.device import Compiler
from tilewright.runtime.hip import driver as hip
from tilewright.runtime.present import GpuName, present_gpu, resolve_gpu
from tilewright.tuning.supervisor import CUDA, HIP


def find_compiler() -> Compiler | None:
    return _if_installed(nvrtc.Nvrtc())


def _if_installed(compiler: Compiler) -> Compiler | None:
    try:
        _ = compiler.version
    except CompileError:
        return None
    return compiler


def supported(problems: list[Problem], require: Callable[[Problem], None]) -> list[Problem]:
    """Those that `require` accepts. The others get a notice each, unless there are no others."""
    errors = {}
    for problem in problems:
        try:
            require(problem)
        except UnsupportedError as error:
            errors[problem] = error
    if errors and errors.keys() == set(problems):
        raise errors[problems[0]]
    for problem, refusal in errors.items():
        reason = str(refusal).rpartition(f"{problem}: ")[2]  # so as to name the problem once
        warn(f"skipping {problem}: {reason}")
    return [problem for problem in problems if problem not in errors]


@dataclass(frozen=True)
class Site:
    gpu: Gpu
    compiler: Compiler | None
    opener: str | None = None  # names the function that opens the Device in the measuring process; None if no GPU
    driver: str | None = None

    @classmethod
    def find(cls, gpu: GpuName) -> "Site":
        """Measures only if the wanted GPU is the present one."""
        wanted, present = resolve_gpu(gpu), present_gpu()
        compiler = find_compiler() if wanted.capability else _if_installed(triton.Triton())
        if compiler is None or present is None or not present.traits.matches(wanted.traits):
            return cls(wanted, compiler)
        opener, driver = (CUDA, cuda) if present.capability else (HIP, hip)
        return cls(present, compiler, opener, driver.driver_version())

    @property
    def wanted_compiler(self) -> tuple[str, str]:
        """Its name, and how to install it."""
        return ("NVRTC", nvrtc.INSTALL_HINT) if self.gpu.capability else ("Triton 3.6", triton.INSTALL_HINT)

    def servable(self, workload: Workload) -> list[Problem]:
        """The problems that have kernels here."""

        def require(problem: Problem) -> None:
            if problem.empty:
                raise UnsupportedError(f"no kernel serves {problem}: it has a size of 0.")
            require_supported(problem, self.gpu)
            judge_for(problem, self.gpu)
            if reason := why_too_large(problem, Shape.of(problem, self.gpu)):
                raise UnsupportedError(f"no kernel serves {problem}: {reason}.")

        return supported(list(workload), require)
