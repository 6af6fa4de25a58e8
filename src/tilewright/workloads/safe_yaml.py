"""YAML as plain data. No tag builds an object, and nesting and aliases are bounded before anything is built."""

from typing import Any

from tilewright.errors import WorkloadError
from tilewright.workloads import limits

MAX_DIGITS = 1000


def load(text: str) -> Any:
    import yaml

    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    try:
        _check_size(yaml.parse(text, loader))
        return yaml.load(text, loader)
    except WorkloadError:
        raise
    except yaml.MarkedYAMLError as error:
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark and "\n" in text else ""
        advice = " Indent with spaces, not tabs." * ("\n\t" in text)
        raise WorkloadError(f"invalid YAML{where}: {error.problem}.{advice}") from None
    # PyYAML lets a value that does not suit its tag, such as the date 2026-13-01, fail as it happens to.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, OverflowError, RecursionError) as error:
        raise WorkloadError(f"invalid YAML: {' '.join(str(error).split())[:200]}.") from None


def _check_size(events: Any) -> None:
    import yaml

    nodes, anchored = 0, dict[str | None, int]()
    unclosed: list[tuple[str | None, int]] = []  # each collection's anchor, and the nodes before it
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            nodes += 1
            anchored[anchor] = nodes - before
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unclosed):
                raise WorkloadError("a YAML alias may not stand inside the value that it names.")
            nodes += anchored.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            if len(event.value) > MAX_DIGITS and (event.tag or event.value[0] in "+-0123456789"):
                raise WorkloadError(f"a number has over {MAX_DIGITS:,} digits, but sizes end at 2^40.")
            nodes += 1
        if len(unclosed) > limits.MAX_DEPTH:
            raise WorkloadError(f"YAML may be nested at most {limits.MAX_DEPTH} deep.")
        if nodes > limits.MAX_NODES:
            raise WorkloadError(f"YAML may have at most {limits.MAX_NODES:,} values, with its aliases written out.")
