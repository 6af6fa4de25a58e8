"""Ways to run one test on NumPy, on the emulator and on a GPU. `put` keeps a view's strides and surroundings."""

import functools

import numpy as np

from tilewright.problem import dtypes
from tilewright.runtime.nvrtc import Nvrtc
from tilewright.tuning import search, stand
from tilewright.tuning.site import Site


def whole(view):
    """The array that owns a view's memory, as flat bytes, and the view's offset in it."""
    base = view
    while isinstance(base.base, np.ndarray):
        base = base.base
    return base.ravel(order="K").view(np.uint8), view.ctypes.data - base.ctypes.data


def open_for_tuning(name=None):
    """The emulator has no cache to flush and no noise to average, so its races are cut short."""
    from tests.emulator import EmulatedDevice, open_device

    search._MAX_LAUNCHES, stand._MAX_SETS = 1, 2
    return EmulatedDevice(name) if name else open_device()


def _open_impostor(name):
    from tests import impostor

    return impostor.open_device(name)


def __getattr__(opener):
    """A measuring process finds its device by a function's name, such as emulate_rtx_4090."""
    verb, _, name = opener.partition("_")
    if not (function := {"emulate": open_for_tuning, "impersonate": _open_impostor}.get(verb)):
        raise AttributeError(opener)
    return functools.partial(function, name)


def _site(device, verb):
    opener = f"tests.backends:{verb}_{device.gpu.name.replace('-', '_')}"
    return Site(device.gpu, device.compiler, opener, device.driver_version)


class Numpy:
    runs_kernels = False
    negative_strides = True
    examples = 40

    def put(self, view):
        return view

    def get(self, array):
        return array

    def fetch_surroundings(self, view, array):
        """Brings all the memory around `array` back into that around `view`, from which it was made."""


class Emulated(Numpy):
    runs_kernels = True
    examples = 8

    def __init__(self, device=None):
        """An EmulatedDevice, or a GPU's name. By default, an H100."""
        from tests.emulator import EmulatedDevice

        self.device = EmulatedDevice(device) if isinstance(device, str) else device

    @property
    def gpu(self):
        return self.site.gpu

    def put(self, view):
        from tests.emulator import EmulatedArray

        return EmulatedArray(view, self.device)

    def get(self, array):
        return array.numpy

    @property
    def site(self):
        from tests.emulator import open_device

        return _site(self.device or open_device(), "emulate")


class Torch:
    runs_kernels = True
    negative_strides = False
    examples = 100

    def __init__(self):
        import torch

        self.torch = torch

    def put(self, view):
        memory, offset = whole(view)
        dtype = getattr(self.torch, view.dtype.name)
        if not memory.size:
            return self.torch.empty(view.shape, dtype=dtype, device="cuda")
        flat = self.torch.from_numpy(memory.copy()).cuda().view(dtype)
        return flat.as_strided(view.shape, [s // view.itemsize for s in view.strides], offset // view.itemsize)

    def get(self, array):
        dtype = dtypes.to_numpy(dtypes.canonical(array.dtype, dtypes.ARRAY_TYPES))
        if dtype.itemsize == 1:  # bit for bit, and torch cannot convert them all
            return array.view(self.torch.uint8).cpu().numpy().view(dtype)
        array = array.cpu()
        return (array.resolve_conj() if array.is_complex() else array.double()).numpy().astype(dtype)

    def fetch_surroundings(self, view, array):
        memory = self.torch.empty(0, dtype=self.torch.uint8, device="cuda").set_(array.untyped_storage())
        whole(view)[0][:] = memory.cpu().numpy()

    @property
    def site(self):
        site = Site.find(None)
        assert isinstance(site.compiler, Nvrtc)
        return site

    @property
    def gpu(self):
        return self.site.gpu


class Impersonated(Torch):
    """For use inside `impostor.impersonating(name)`."""

    examples = 20

    def __init__(self, name):
        super().__init__()
        from tilewright.runtime.arrays.torch_tensors import TORCH

        self.name = name
        assert TORCH.device(0).gpu.name == name

    @property
    def site(self):
        return _site(_open_impostor(self.name), "impersonate")
