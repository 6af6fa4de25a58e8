"""The CUDA device against a stand-in for the driver that enforces its rules about contexts."""

import ctypes
import threading
from types import SimpleNamespace

import pytest

import tilewright as tw
from tilewright.kernels import Config, lower
from tilewright.problem.product import Product
from tilewright.runtime.cuda import device, driver, launcher
from tilewright.runtime.nvrtc import Nvrtc

cu = pytest.importorskip("cuda.bindings.driver")
OK = cu.CUresult.CUDA_SUCCESS
H100 = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 132,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 232448,
    "CLOCK_RATE": 1980000,
    "MEMORY_CLOCK_RATE": 2619000,
    "GLOBAL_MEMORY_BUS_WIDTH": 5120,
    "L2_CACHE_SIZE": 50 << 20,
}

_U32, _U64 = ctypes.POINTER(ctypes.c_uint32), ctypes.POINTER(ctypes.c_uint64)
ENCODE_TILED = ctypes.CFUNCTYPE(
    ctypes.c_int,
    *(ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p, _U64, _U64, _U32, _U32),
    *(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int),
)


class FakeDriver:
    """A context is 100 plus its GPU's index, and a function is the context in which it was loaded."""

    def __init__(self):
        self.attributes, self.launches, self.refusal, self._local = dict(H100), [], None, threading.local()
        self.version, self.maps, self.map_refusal = 13000, [], None
        self._functions = {b"cuTensorMapEncodeTiled": ENCODE_TILED(self._encode_tiled)}

    def __getattr__(self, name):
        return getattr(cu, name) if name.startswith(("CU", "cuuint")) else lambda *_: (OK, 1)

    @property
    def stack(self):
        return vars(self._local).setdefault("stack", [None])

    def cuDeviceGetAttribute(self, attribute, index):
        return OK, self.attributes[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDeviceGetName(self, size, index):
        return OK, b"NVIDIA H100 80GB HBM3 MIG 3g.40gb\0   "

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDevicePrimaryCtxRetain(self, index):
        return OK, 100 + index

    def cuCtxPushCurrent(self, context):
        return OK, self.stack.append(context)

    def cuCtxPopCurrent(self):
        return OK, self.stack.pop()

    def cuModuleGetFunction(self, module, name):
        return OK, self.stack[-1]

    def cuGetProcAddress(self, name, version, flags):
        return OK, ctypes.cast(self._functions[name], ctypes.c_void_p).value, 0

    def _encode_tiled(self, tensor_map, dtype, rank, address, extents, strides, box, steps, *enums):
        if self.map_refusal or self.stack[-1] is None:
            return self.map_refusal or cu.CUresult.CUDA_ERROR_INVALID_CONTEXT
        self.maps.append((tensor_map % 64, dtype, extents[:rank], strides[: rank - 1], box[:rank], steps[:rank], enums))
        ctypes.c_uint64.from_address(tensor_map).value = address
        return OK

    def cuTensorMapReplaceAddress(self, tensor_map, address):
        ctypes.c_uint64.from_address(tensor_map.getPtr()).value = address
        return (OK,)

    def cuLaunchKernelEx(self, config, function, arguments, extra):
        if self.refusal or function != self.stack[-1]:
            return (self.refusal or cu.CUresult.CUDA_ERROR_INVALID_HANDLE,)
        struct = ctypes.c_void_p.from_address(arguments).value
        self.launches.append(
            (function, int(config.hStream), config.gridDimX, ctypes.c_uint64.from_address(struct).value)
        )
        return (OK,)


@pytest.fixture
def fake(monkeypatch):
    fake = FakeDriver()
    for module in (driver, device, launcher):
        monkeypatch.setattr(module, "driver", lambda: fake)
    driver.probe.cache_clear()
    yield fake
    driver.probe.cache_clear()


def bound(index):
    (step,) = lower(Product.of(tw.Problem(4096, 4096, 64)), Config.parse("hopper-128x128-wg2-stages4")).steps
    return device.CudaDevice(index).bind(step, b"binary")


def values(a):
    return [a, 0x2000, 0x3000, 0, 0, 1, 1, 0]


def test_each_launch_gets_its_own_address_and_stream(fake):
    run = bound(0)
    fake.stack.append(100)
    for address, stream in [(0x1000, 0), (0x5000, 7), (0x1000, 0)]:
        run(values(address), stream)
    assert fake.launches == [(100, 0, 132, 0x1000), (100, 7, 132, 0x5000), (100, 0, 132, 0x1000)]


def test_tensor_maps_are_encoded_on_64_bytes(fake):
    bound(0)(values(0x7F00_0000_1000), 0)
    enums = (
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    words = cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16
    assert fake.maps[0] == (0, words, [64, 4096, 1, 1], [128, 16, 16], [64, 128, 1, 1], [1, 1, 1, 1], enums)
    assert [each[0] for each in fake.maps] == [0, 0, 0] and fake.launches[0][-1] == 0x7F00_0000_1000


def test_a_refused_tensor_map_is_an_error_and_launches_nothing(fake):
    fake.map_refusal = cu.CUresult.CUDA_ERROR_INVALID_VALUE
    with pytest.raises(tw.DeviceError, match="CUDA_ERROR_INVALID_VALUE on launching tilewright_hopper"):
        bound(0)(values(0x1000), 0)
    assert not fake.launches


def test_a_launch_on_another_gpu_leaves_the_current_one_selected(fake):
    fake.stack.append(100)
    bound(1)(values(0x1000), 0)
    assert fake.launches == [(101, 0, 132, 0x1000)] and fake.stack == [None, 100]


def test_a_launch_may_be_a_new_threads_first_action(fake):
    thread = threading.Thread(target=bound(0), args=(values(0x1000), 0))
    thread.start(), thread.join()
    assert fake.launches == [(100, 0, 132, 0x1000)]


def test_a_refused_launch_is_an_error(fake):
    run, fake.refusal = bound(0), cu.CUresult.CUDA_ERROR_LAUNCH_FAILED
    with pytest.raises(tw.DeviceError, match="CUDA_ERROR_LAUNCH_FAILED on launching tilewright_hopper"):
        run(values(0x1000), 0)
    assert fake.stack == [None]


@pytest.mark.parametrize(
    ("status", "meaning"),
    [("ILLEGAL_ADDRESS", "An earlier kernel.*new process"), ("NOT_INITIALIZED", "forked.*spawn"), ("UNKNOWN", r"\.$")],
)
def test_a_status_that_is_not_the_calls_own_fault_is_explained(fake, status, meaning):
    run, fake.refusal = bound(0), getattr(cu.CUresult, f"CUDA_ERROR_{status}")
    fake.cuStreamSynchronize = lambda stream: (fake.refusal,)
    for call in (lambda: run(values(0x1000), 0), lambda: device.CudaDevice(0).synchronize(0)):
        with pytest.raises(tw.DeviceError, match=f"{status}.*{meaning}"):
            call()


def test_a_driver_that_does_not_start_says_why(monkeypatch):
    monkeypatch.setattr(cu, "cuInit", lambda flags: (cu.CUresult.CUDA_ERROR_STUB_LIBRARY,))
    with pytest.raises(tw.DeviceError, match=r"no usable GPU.*stubs folder"):
        driver.driver.__wrapped__()


@pytest.mark.parametrize(
    ("compiler", "version", "advice"),
    [
        ("NVRTC 13.0", 12040, r" The driver is for CUDA 12\.4.*uninstall nvidia-cuda-nvrtc.*cu12"),
        ("NVRTC 12.9", 12040, "$"),
        ("NVRTC 13.2", 13000, "$"),
    ],
)
def test_a_kernel_that_does_not_load_blames_only_a_newer_major_version(fake, monkeypatch, compiler, version, advice):
    monkeypatch.setattr(Nvrtc, "version", compiler)
    fake.version, fake.cuModuleLoadData = version, lambda image: (cu.CUresult.CUDA_ERROR_INVALID_IMAGE, None)
    with pytest.raises(tw.DeviceError, match=rf"INVALID_IMAGE on loading tilewright_hopper\w*\.{advice}"):
        bound(0)
    assert fake.stack == [None]


def test_a_driver_from_before_tensor_maps_is_refused(fake):
    fake.version = 11080
    with pytest.raises(tw.DeviceError, match=r"for CUDA 11\.8.*525"):
        bound(0)


@pytest.mark.parametrize(
    "functions", [["cuDeviceGetUuid"], ["cuDeviceGetUuid", "cuDeviceGetUuid_v2"]], ids=["13", "12"]
)
def test_a_mig_slice_is_told_from_its_board(monkeypatch, functions):
    found = dict.fromkeys(functions, b"board") | {functions[-1]: b"slice"}
    api = {name: lambda index, uuid=uuid: (OK, SimpleNamespace(bytes=uuid)) for name, uuid in found.items()}
    monkeypatch.setattr(driver, "driver", lambda: SimpleNamespace(**api))
    assert driver.uuid(0) == b"slice"


def test_a_gpu_is_known_by_its_traits(fake):
    assert driver.probe(0).name == "h100-sxm"
    fake.attributes |= {"MULTIPROCESSOR_COUNT": 60, "GLOBAL_MEMORY_BUS_WIDTH": 2560}
    part = driver.probe(1)
    assert (part.name, part.sms, part.dram_gbs) == ("h100-80gb-hbm3-mig-3g-40gb", 60, 1676)
    assert tw.suggest(tw.Problem(512, 512, 512), part)[0].calibrated is False
