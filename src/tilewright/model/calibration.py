"""Calibration files, and which one holds for a GPU.

A file is JSON, with one target's constants for one GPU. Its timings lie beside it, so that it can be fitted again.
"""

import functools
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright import files, hardware
from tilewright.errors import InvalidValueError, warn
from tilewright.hardware import Gpu, Traits
from tilewright.model.pricing import CALIBRATED
from tilewright.version import __version__

FORMAT = 1
SHIPPED = Path(__file__).with_name("calibrations")
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Calibration:
    path: Path
    gpu: str
    traits: Traits
    constants: Mapping[str, Any]  # of each family that was measured, by its name

    def fits(self, gpu: Gpu) -> bool:
        """Not a description that only borrows the name of a GPU in the catalogue."""
        genuine = hardware.catalogue().get(gpu.name, gpu) == gpu
        return genuine and self.gpu == gpu.name and self.traits.matches(gpu.traits)


def directory() -> Path:
    """Where `tilewright calibrate` saves. It is not a cache: deleting it changes which configs are chosen."""
    return files.user_folder("TILEWRIGHT_CALIBRATION", "APPDATA", "XDG_DATA_HOME", "~/.local/share")


def file_name(gpu: str, target: str) -> str:
    return f"{gpu}.{target}.json"


def sources(gpu: Gpu, target: str) -> Iterator[Calibration]:
    """The user's for this GPU, the package's, and the default GPU's, which then rests on the datasheet."""
    yield from filter(None, (stored_in(folder, gpu, target) for folder in (directory(), SHIPPED)))
    yield read(SHIPPED / file_name(hardware.DEFAULT_GPU, target), target)


def stored_in(folder: Path, gpu: Gpu, target: str) -> Calibration | None:
    try:
        if os.path.lexists(path := folder / file_name(gpu.name, target)) and (found := read(path, target)).fits(gpu):
            return found
    except InvalidValueError as error:
        warn(f"{error} It is ignored.")
    return None


@dataclass(frozen=True, eq=False)
class Constants:
    """All that hold on one GPU."""

    families: Mapping[str, Any]
    calibrated: frozenset[str]  # the families that were measured on it


@functools.cache
def constants_for(gpu: Gpu) -> Constants:
    """Each family's come from the first source that has them."""
    found = {name: each for target in CALIBRATED for each in [*sources(gpu, target)][::-1] for name in each.constants}
    guesses = {pricing.name: pricing.constants() for pricings in CALIBRATED.values() for pricing in pricings}
    families = guesses | {name: each.constants[name] for name, each in found.items()}
    return Constants(families, frozenset(name for name, each in found.items() if each.fits(gpu)))


def read(path: Path, target: str) -> Calibration:
    """A constant that the file lacks keeps its first guess, and one that the model lacks is passed over."""
    try:
        with path.open("rb") as file:
            stored = json.loads(file.read(_MAX_BYTES))
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']!r}, and this release reads {FORMAT}")
        families = stored["constants"]
        constants = {p.name: _constants(p, families[p.name]) for p in CALIBRATED[target] if families.get(p.name)}
        arch, *figures = (stored["traits"][name] for name in Traits._fields)
        return Calibration(path, stored["gpu"], Traits(arch, *map(float, figures)), constants)  # type: ignore[arg-type]
    except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidValueError(f"{path} is not a calibration: {reason}. `tilewright calibrate` makes one.") from None


def write(folder: Path, gpu: Gpu, target: str, constants: Mapping[str, Any], facts: Mapping[str, Any]) -> Path:
    """`facts` are for people. From now on this process uses the file, if `folder` is the user's."""
    stored = {"format": FORMAT, "gpu": gpu.name, "traits": gpu.traits._asdict(), "version": __version__, **facts}
    stored["constants"] = {name: family._asdict() for name, family in constants.items()}
    path = folder / file_name(gpu.name, target)
    files.save(path, (json.dumps(stored, indent=2) + "\n").encode())
    constants_for.cache_clear()
    return path


def require_writable(folder: Path) -> None:
    files.save(probe := folder / f".{uuid.uuid4().hex}.probe", b"")
    probe.unlink()


def _constants(pricing: Any, stored: Mapping[str, Any]) -> Any:
    known = {name: value for name, value in stored.items() if name in pricing.constants._fields}
    for name, value in known.items():
        low, high = pricing.range_of(name)
        if type(value) not in (int, float) or not low <= value <= high:
            raise ValueError(f"{pricing.name}'s {name} is {value!r}, but must be between {low:g} and {high:g}")
    return pricing.constants(**known)
