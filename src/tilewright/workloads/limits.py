"""How much a source may hold. Each limit is far above real use, and bounds the time or the memory of a reading."""

from tilewright.errors import WorkloadError

MAX_BYTES = 64 << 30  # of a file that is read as a stream, after unpacking
MAX_WHOLE = 32 << 20  # characters in a file that is parsed at once
MAX_LINE = 16 << 20  # characters in a line, or in one event of a trace
MAX_RECORD = 64 << 10  # characters in one call of a log
MAX_PROBLEMS = 200_000  # distinct ones in a file, and sizes that its ranges expand to
MAX_DEPTH = 64  # of YAML's nesting
MAX_NODES = 1_000_000  # YAML values, with aliases written out

# A log that is one line over and over shrinks by 350 at most. Only a run of a few characters reaches gzip's 1000.
MAX_RATIO = 500
RATIO_FROM = 8 << 20  # unpacked bytes


def check_problems(count: int, name: str) -> None:
    if count > MAX_PROBLEMS:
        raise WorkloadError(f"{name}: a source may have at most {MAX_PROBLEMS:,} distinct problems. Split this one.")
