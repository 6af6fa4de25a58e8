"""The library that a run of the tuner fills: what it held before, and the storing of results with their binaries."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from tilewright import model
from tilewright.errors import TilewrightError, warn
from tilewright.kernels import Config, kernels_for, why_unsupported
from tilewright.library import Cover, Entry, Library
from tilewright.library.entry import Trial, other_epilogues
from tilewright.library.writer import Writer
from tilewright.problem import Epilogue, Problem, Span
from tilewright.tuning.budget import Budget
from tilewright.tuning.builder import Builder
from tilewright.tuning.site import Site
from tilewright.version import __version__

Result = TypeVar("Result", Entry, Cover)


def kind_of(problem: Problem) -> tuple[object, ...]:
    """Problems of one kind can mostly share binaries."""
    operands = problem.dtype, problem.a_format, problem.b_dtype, problem.b_format
    grouping = problem.groups and problem.ragged
    return problem.kind, operands, problem.out_dtype, problem.layout, problem.epilogue, problem.precision, grouping


class Shelf:
    def __init__(
        self, site: Site, path: Path, builder: Builder, budget: Budget, epilogues: tuple[Epilogue, ...]
    ) -> None:
        self._site, self._builder, self._budget, self._epilogues = site, builder, budget, epilogues
        self.compiler = site.compiler.version if site.compiler else None
        self._writer = Writer(path, site.gpu, self.compiler or "")
        self._before = Library(path)
        if self._before.damaged:  # those that are still needed are built again
            self._writer.drop(self._before.damaged)
        self.entries = {entry.problem: entry for entry in self._before.entries_for(site.gpu)}
        self.covers = {cover.span: cover for cover in self._before.covers_for(site.gpu)}
        self.unbuilt: set[Problem | Span] = set()  # stored without some of their binaries, for lack of time
        self._refused: set[tuple[Epilogue, str]] = set()
        # A trial may come out differently with another release, compiler or driver.
        self._stamp = f"{__version__}, {self.compiler}, {site.driver}"
        self._failures: dict[str, dict[Config, str | None]] = defaultdict(dict)
        for record in self._writer.trials():
            self._failures[record.problem][record.trial.config] = record.stamp

    def held(self, problem: Problem) -> set[Config]:
        """The kernels that have been chosen by measuring, for problems of this kind."""
        kind = kind_of(problem)
        stored, spans = self.entries.copy(), self.covers.copy()  # other threads may be adding to them
        entries = (entry for entry in stored.values() if entry.candidates and kind_of(entry.problem) == kind)
        covers = (c for c in spans.values() if c.measured and c.candidates and kind_of(c.span.problem) == kind)
        return {entry.config.compiled for entry in entries} | {config for cover in covers for config in cover.configs}

    def failed(self, problem: Problem, here: bool = False) -> set[Config]:
        """The configs that have failed on the problem: ever, or `here`, with this release, compiler and driver."""
        failures = self._failures.get(problem.key, {})
        return {config for config, stamp in failures.items() if not here or stamp == self._stamp}

    def times(self, problem: Problem, purpose: str = "") -> dict[Config, float]:
        """Those that were recorded here, for that purpose."""
        trials = (record.trial for record in self._writer.trials(problem) if record.stamp == self._stamp + purpose)
        return {trial.config: trial.time_us for trial in trials if trial.time_us}

    def record(self, problem: Problem, trials: Sequence[Trial], purpose: str = "") -> None:
        self._writer.add_trials(problem, trials, self._stamp + purpose)
        failures = self._failures[problem.key]
        for trial in trials:
            if trial.failure:
                failures[trial.config] = self._stamp
            else:
                failures.pop(trial.config, None)

    def prediction(self, problem: Problem, count: int, estimate: model.Estimate) -> Entry:
        gpu = self._site.gpu
        entry = Entry(
            problem=problem,
            count=count,
            gpu=gpu.name,
            traits=gpu.traits,
            config=estimate.config,
            recipe=tuple(kernel.name for kernel in kernels_for(problem, estimate.config)),
            time_us=estimate.time_us,
            measured=False,
            predicted_us=estimate.time_us,
            cublas_us=None,
            candidates=0,
            driver=None,
            compiler=self.compiler,
            version=__version__,
        )
        return self.with_epilogues(entry)

    def with_epilogues(self, result: Result) -> Result:
        """Those that this run asks for, and those that any earlier one did."""
        earlier: Entry | Cover | None
        if isinstance(result, Entry):
            problem, earlier = result.problem, self.entries.get(result.problem)
        else:
            problem, earlier = result.span.problem, self.covers.get(result.span)
        before = earlier.epilogues if earlier else ()
        asked = tuple(epilogue for epilogue in self._epilogues if self._takes(problem, epilogue))
        result = replace(result, epilogues=other_epilogues(problem, asked, before))
        for epilogue in asked:
            if not result.serves(epilogue):
                self._refuse(problem, epilogue, "the winner cannot take it, so list the problem with that epilogue")
        return result

    def _takes(self, problem: Problem, epilogue: Epilogue) -> bool:
        try:
            reason = why_unsupported(replace(problem, epilogue=epilogue), self._site.gpu)
        except TilewrightError as error:
            reason = "n is odd" if epilogue.is_gated and problem.n % 2 else str(error).removesuffix(".")
        if reason:
            self._refuse(problem, epilogue, reason)
        return reason is None

    def _refuse(self, problem: Problem, epilogue: Epilogue, reason: str) -> None:
        if (epilogue, reason) not in self._refused:
            self._refused.add((epilogue, reason))
            warn(f"{problem} and its like are not compiled for {epilogue}: {reason}.")

    def store(self, results: Iterable[Entry | Cover]) -> None:
        """In one transaction, with the binaries that can be had in time. What the file has already is left alone."""
        arch, changed, lacking = self._site.gpu.arch, [], {}
        for result in results:
            name = result.problem if isinstance(result, Entry) else result.span
            is_new = result != (self.entries.get(name) if isinstance(name, Problem) else self.covers.get(name))
            hurried = self._budget.is_closing  # even naming a result's binaries takes milliseconds
            self.unbuilt.update([name] * bool(hurried and is_new and self.compiler))
            kernels = result.kernels() if self.compiler and not hurried else []
            lacking[name] = [kernel for kernel in kernels if not self._before.binary(kernel, arch)]
            if is_new or lacking[name]:
                changed.append(result)
        binaries = self._builder.in_time(list(dict.fromkeys(k for kernels in lacking.values() for k in kernels)))
        self.unbuilt |= {name for name, kernels in lacking.items() if not all(k in binaries for k in kernels)}
        if changed:
            self._writer.add(changed, binaries)
        self.entries |= {result.problem: result for result in changed if isinstance(result, Entry)}
        self.covers |= {result.span: result for result in changed if isinstance(result, Cover)}
