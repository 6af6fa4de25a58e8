import collections
import contextlib
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import tilewright as tw
from tests import backends
from tilewright import hardware
from tilewright.runtime.present import present_gpu

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

# Tests keep their binaries out of the user's cache, but share them from run to run.
os.environ.setdefault("TILEWRIGHT_CACHE", str(ROOT / "build" / "test-cache"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "src"), str(ROOT), os.environ.get("PYTHONPATH", "")])
os.environ["TILEWRIGHT_CALIBRATION"] = str(ROOT / "build" / "no-calibrations")  # nor do they read the user's
os.environ.pop("TILEWRIGHT_LIBRARY", None)


_SAMPLE_STEP = 7  # a prime, so that a sample crosses every list of parameters


def pytest_addoption(parser):
    parser.addoption("--whole-sweep", action="store_true", help="compile all of each search space, and not a sample")


def pytest_collection_modifyitems(config, items):
    counters, kept, dropped = collections.defaultdict(itertools.count), [], []
    for item in items:
        sampled = any(mark.kwargs.get("sampled") for mark in item.iter_markers("sweep"))
        passed_over = sampled and not config.getoption("--whole-sweep") and next(counters[item.function]) % _SAMPLE_STEP
        (dropped if passed_over else kept).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpu"):
        gpu = present_gpu()
        if not (gpu and gpu.capability) or (mark.args and gpu.arch not in mark.args):
            pytest.skip(f"needs an {' or '.join(mark.args) or 'NVIDIA'} GPU")
    if item.get_closest_marker("emulated") and not shutil.which("g++") and not os.environ.get("CI"):
        pytest.skip("needs g++")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that forces a Hopper config skips itself on any other real GPU."""
    try:
        return (yield)
    except tw.InvalidValueError as error:
        gpu = item.get_closest_marker("gpu") and present_gpu()
        if gpu and f"the hopper family does not run on {gpu.arch}" in str(error):
            pytest.skip("needs an sm_90a GPU")
        raise


@pytest.fixture(autouse=True)
def no_library():
    with tw.use(None):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


_KERNELS = [pytest.param("Emulated", marks=pytest.mark.emulated), pytest.param("Torch", marks=pytest.mark.gpu)]


@pytest.fixture(params=_KERNELS, scope="session")
def device(request):
    """A backend that runs the kernels."""
    return getattr(backends, request.param)()


@pytest.fixture(params=["Numpy", *_KERNELS], scope="session")
def backend(request):
    """The same, or the CPU path."""
    return getattr(backends, request.param)()


_OTHERS = [
    *(
        pytest.param(("Emulated", name), marks=pytest.mark.emulated, id=f"emulated-{name}")
        for name in ("v100", "t4", "a100-80gb", "rtx-4090", "b200", "rtx-5090")
    ),
    *(
        pytest.param(("Impersonated", name), marks=pytest.mark.gpu, id=f"as-{name}")
        for name in ("t4", "a100-80gb", "rtx-4090")
    ),
]


@contextlib.contextmanager
def as_gpu(way, name):
    if way == "Emulated":
        yield backends.Emulated(name)
        return
    from tests import impostor

    real, wanted = present_gpu(), hardware.named(name)
    if real.capability < wanted.capability or real.shared_bytes < wanted.shared_bytes:
        pytest.skip(f"{real.name} cannot stand in for {name}")
    with impostor.impersonating(name):
        yield backends.Impersonated(name)


@pytest.fixture(params=_OTHERS)
def other_gpu(request):
    """A backend that runs the kernels of a GPU other than Hopper, whose record is its `gpu`."""
    with as_gpu(*request.param) as backend:
        yield backend


@pytest.fixture(params=[*_KERNELS, *_OTHERS])
def any_gpu(request):
    """Those of `device` and of `other_gpu`."""
    if isinstance(request.param, str):
        yield getattr(backends, request.param)()
        return
    with as_gpu(*request.param) as backend:
        yield backend
