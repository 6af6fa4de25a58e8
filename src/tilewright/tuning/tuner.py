"""tw.tune: rank, compile, check, time, and store each problem's winner as soon as it is known."""

import contextlib
import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tilewright import model
from tilewright.errors import CompileError, InvalidTypeError, TilewrightWarning
from tilewright.kernels import Config, check, kernels_for, kernels_to_store
from tilewright.library import Entry, Library, file
from tilewright.library.writer import Trial, Writer
from tilewright.problem import Problem, Workload
from tilewright.problem.gemm import whole_number
from tilewright.runtime.nvrtc import INSTALL_HINT
from tilewright.runtime.present import GpuName
from tilewright.tuning.budget import seconds_in
from tilewright.tuning.builder import Builder
from tilewright.tuning.search import Job
from tilewright.tuning.site import Site
from tilewright.tuning.supervisor import Supervisor
from tilewright.version import __version__
from tilewright.workloads import read_workload

DEFAULT_TOP = 24


class Progress(NamedTuple):
    """Sent as each problem is settled. `entry` is None if no candidate could be measured."""

    problem: Problem
    entry: Entry | None
    resumed: bool  # the library had it already
    done: int
    total: int


def tune(
    workload: Any,
    path: str | os.PathLike[str],
    *,
    gpu: GpuName = None,
    top: int = DEFAULT_TOP,
    budget: float | str | None = None,
    cublas: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> Library:
    """Find the fastest kernel for each problem of a workload, and add it to the library at `path`.

    `workload` is anything that `read_workload` takes. On the GPU, the model's `top` candidates are checked and
    timed; `cublas` also times cuBLAS, through torch. With no GPU, or for another one, the model's first choice is
    stored as a prediction. So it is for the problems that remain when `budget` (seconds, or text such as "10m") is
    spent. Problems that the library has measured are kept, so a second call resumes the first.

    >>> library = tune(["16x4096x4096", "2048x4096x4096"], "model.twlib")  # doctest: +SKIP
    """
    problems = workload if isinstance(workload, Workload) else read_workload(workload)
    if progress is not None and not callable(progress):
        raise InvalidTypeError(f"progress is {progress!r}, but must be a function, such as print.")
    top, seconds = whole_number("top", top, least=1), None if budget is None else seconds_in(budget)
    return Tuner(Site.find(gpu), file.as_path(path), top, cublas).run(problems, seconds, progress)


class Tuner:
    def __init__(self, site: Site, path: Path, top: int = DEFAULT_TOP, cublas: bool = False) -> None:
        self._site, self._path, self._top, self._cublas = site, path, top, cublas

    def run(
        self, workload: Workload, seconds: float | None = None, progress: Callable[[Progress], None] | None = None
    ) -> Library:
        deadline = None if seconds is None else time.monotonic() + seconds
        site = self._site
        problems = site.servable(workload)
        self._writer = Writer(self._path, site.gpu)
        library = Library(self._path)
        stored = {entry.problem: entry for entry in library.entries_for(site.gpu)}
        ranked = {p: model.shortlist(p, site.gpu, self._top if site.opener else 1) for p in problems}
        kept = {p: stored[p] for p in problems if p in stored and self._is_settled(stored[p], len(ranked[p]))}
        # What costs the workload most comes first, in case the run is cut short.
        problems.sort(key=lambda p: (p not in kept, -workload.counts[p] * ranked[p][0].time_us))
        if site.compiler is None:
            _notice(f"NVRTC is not installed, so choices are stored without their binaries. {INSTALL_HINT}")

        with contextlib.ExitStack() as stack:
            self._builder = stack.enter_context(Builder(site.compiler, site.gpu.arch))
            supervisor = None
            if site.opener and len(kept) < len(problems):
                supervisor = stack.enter_context(Supervisor(site.opener, self._cublas))
            for problem in (p for p in problems if p not in kept):
                self._request(problem, [estimate.config for estimate in ranked[problem]])

            for done, problem in enumerate(problems, 1):
                count, earlier = workload.counts[problem], stored.get(problem)
                if supervisor and deadline is not None and time.monotonic() > deadline:
                    _notice("the budget is spent, so the remaining problems are predicted. Run again to measure them.")
                    supervisor.stop()
                    self._builder.cancel()
                    supervisor = None
                entry: Entry | None
                if supervisor and problem not in kept:
                    entry = self._measure(supervisor, problem, count, ranked[problem], earlier)
                elif earlier and (problem in kept or earlier.measured):
                    entry = self._refresh(earlier, count, library)
                else:
                    entry = self._store(self._entry(problem, count, ranked[problem][0].config))
                if progress:
                    progress(Progress(problem, entry, problem in kept, done, len(problems)))
        return Library(self._path)

    def _is_settled(self, entry: Entry, candidates: int) -> bool:
        """A prediction stands only where nothing can be measured, and a measurement unless the search is now wider."""
        if self._site.opener is None:
            return entry.measured or entry.version == __version__
        return entry.measured and entry.candidates >= candidates

    def _request(self, problem: Problem, configs: Iterable[Config]) -> None:
        self._builder.request(check.kernels(problem) if self._site.opener else ())
        self._builder.request(kernel for config in configs for kernel in kernels_for(problem, config))

    def _measure(
        self, supervisor: Supervisor, problem: Problem, count: int, ranked: list[model.Estimate], earlier: Entry | None
    ) -> Entry | None:
        def failed(trial: Trial) -> None:
            _notice(f"{trial.config} failed on {problem}, and is left out: {trial.failure}")
            self._writer.add_trial(problem, trial)

        configs = [estimate.config for estimate in ranked] + ([earlier.config] if earlier else [])
        built, binaries = [], self._builder.binaries(check.kernels(problem))
        for config in dict.fromkeys(configs):
            try:
                binaries |= self._builder.binaries(kernels_for(problem, config))
                built.append(config)
            except CompileError as error:
                failed(Trial(config, failure=str(error)))
        by_digest = {kernel.digest(self._site.gpu.arch): binary for kernel, binary in binaries.items()}
        outcome = supervisor.run(Job(problem, built, ranked[0].time_us, by_digest), failed)
        if isinstance(outcome, str) or not outcome.times:
            _notice(
                f"{problem} could not be tuned: {outcome if isinstance(outcome, str) else 'every candidate failed.'}"
            )
            return None
        ((winner, time_us),) = outcome.times.items()
        entry = replace(
            self._entry(problem, count, winner),
            time_us=time_us,
            measured=True,
            cublas_us=outcome.cublas_us,
            candidates=len(ranked),
            driver=self._site.driver,
        )
        return self._store(entry, outcome.trials)

    def _refresh(self, entry: Entry, count: int, library: Library) -> Entry:
        """Keeps the choice, but adds binaries that are missing or were built from other source."""
        kernels = kernels_to_store(entry.problem, entry.config)
        if self._site.compiler and not all(library.binary(kernel, self._site.gpu.arch) for kernel in kernels):
            return self._store(replace(entry, count=count, compiler=self._site.compiler.version))
        if count != entry.count:
            self._writer.add_entry(entry := replace(entry, count=count), {})
        return entry

    def _entry(self, problem: Problem, count: int, config: Config) -> Entry:
        """As a prediction."""
        gpu, compiler = self._site.gpu, self._site.compiler
        predicted_us = model.estimate(problem, config, gpu).time_us
        return Entry(
            problem=problem,
            count=count,
            gpu=gpu.name,
            traits=gpu.traits,
            config=config,
            recipe=tuple(kernel.name for kernel in kernels_for(problem, config)),
            time_us=predicted_us,
            measured=False,
            predicted_us=predicted_us,
            cublas_us=None,
            candidates=0,
            driver=None,
            compiler=compiler.version if compiler else None,
            version=__version__,
        )

    def _store(self, entry: Entry, trials: Sequence[Trial] = ()) -> Entry:
        binaries = self._builder.binaries(kernels_to_store(entry.problem, entry.config))
        self._writer.add_entry(entry, binaries, trials)
        return entry


def _notice(message: str) -> None:
    warnings.warn(message, TilewrightWarning, stacklevel=2)
