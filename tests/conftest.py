import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tilewright as tw
from tests import backends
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


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and getattr(present_gpu(), "arch", None) != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    if item.get_closest_marker("emulated") and not shutil.which("g++") and not os.environ.get("CI"):
        pytest.skip("needs g++")


@pytest.fixture(autouse=True)
def no_library():
    with tw.use(None):
        yield


_KERNELS = [pytest.param("Emulated", marks=pytest.mark.emulated), pytest.param("Torch", marks=pytest.mark.gpu)]


@pytest.fixture(params=_KERNELS, scope="session")
def device(request):
    """A backend that runs the kernels."""
    return getattr(backends, request.param)()


@pytest.fixture(params=["Numpy", *_KERNELS], scope="session")
def backend(request):
    """The same, or the CPU path."""
    return getattr(backends, request.param)()
