"""The hot path of a launch. The kernel's argument is built once, and each call rewrites only what has changed."""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import DeviceError
from tilewright.problem.view import Slot
from tilewright.runtime.cuda.driver import check, driver, inside
from tilewright.runtime.device import Launcher
from tilewright.runtime.kernel import Address, Kernel, Launch, TensorMap, TensorMapBytes

_MAP_ALIGNMENT = 128


def launch_config(kernel: Kernel, clusters: int, dependent: bool) -> Any:
    cu = driver()
    attributes = []
    if kernel.cluster > 1:
        attributes.append(attribute := cu.CUlaunchAttribute())
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = kernel.cluster, 1, 1
    if dependent:
        attributes.append(attribute := cu.CUlaunchAttribute())
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
    config = cu.CUlaunchConfig()
    config.gridDimX, config.blockDimX = clusters * kernel.cluster, kernel.threads
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.sharedMemBytes = kernel.shared_bytes
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


def launcher(context: Any, function: Any, launch: Launch, clusters: int) -> Launcher:
    cu = driver()
    config = launch_config(launch.kernel, clusters, launch.dependent)
    argument = _Argument(launch)
    patches, written = argument.patches, [float("nan")] * len(Slot)
    current_context, launch_kernel, own_context = cu.cuCtxGetCurrent, cu.cuLaunchKernelEx, int(context)
    lock = threading.Lock()  # the driver copies the argument during the launch, with the GIL released
    last_stream = -1

    def run(values: Sequence[float], stream: int) -> None:
        nonlocal last_stream
        if int(current_context()[1]) != own_context:  # a new thread, or another GPU is selected
            with inside(context):
                return run(values, stream)
        with lock:
            for slot, writers in patches:
                value = values[slot]
                if value != written[slot] or not value:  # 0.0 and -0.0 are equal, but not the same
                    written[slot] = float("nan")
                    for write in writers:
                        write(value)
                    written[slot] = value
            if stream != last_stream:
                config.hStream, last_stream = cu.CUstream(stream), stream
            (status,) = launch_kernel(config, function, argument.pointers, 0)
        if status:
            raise DeviceError(f"the CUDA driver reported {status.name} on launching {launch.kernel.name}.")
        return None

    return run


class _Argument:
    """The struct's bytes, and for each slot the functions that write its value into them."""

    def __init__(self, launch: Launch) -> None:
        self._memory = ctypes.create_string_buffer(ctypes.sizeof(launch.kernel.params) + _MAP_ALIGNMENT)
        base = -(-ctypes.addressof(self._memory) // _MAP_ALIGNMENT) * _MAP_ALIGNMENT
        self._list = (ctypes.c_void_p * 1)(base)
        self.pointers = ctypes.addressof(self._list)
        writers: dict[int, list[Callable[[Any], None]]] = {}
        for _, offset, ctype, value in launch.fields():
            cell = ctype.from_address(base + offset)
            if isinstance(value, TensorMap):
                writers.setdefault(int(value.address.slot), []).append(_map_writer(base + offset, value))
            elif isinstance(value, Address):
                writers.setdefault(int(value.slot), []).append(_address_writer(cell, value.offset))
            elif isinstance(value, Slot):
                writers.setdefault(int(value), []).append(functools.partial(setattr, cell, "value"))
            elif value is not None:
                cell.value = value
        self.patches = list(writers.items())


def _address_writer(cell: Any, offset: int) -> Callable[[int], None]:
    def write(address: int) -> None:
        cell.value = address + offset

    return write


def _map_writer(destination: int, spec: TensorMap) -> Callable[[int], None]:
    """Encodes the map at first use. After that only its address is replaced, which is eight times quicker."""
    cu = driver()
    replace_address, offset = cu.cuTensorMapReplaceAddress, spec.address.offset
    in_place = None

    def write(address: int) -> None:
        nonlocal in_place
        if in_place is None:
            encoded = _encode(spec, address + offset)
            ctypes.memmove(destination, encoded.getPtr(), ctypes.sizeof(TensorMapBytes))
            in_place = cu.CUtensorMap(_ptr=destination)
        elif (result := replace_address(in_place, address + offset))[0]:
            check(result)

    return write


def _encode(spec: TensorMap, address: int) -> Any:
    cu = driver()
    return check(
        cu.cuTensorMapEncodeTiled(
            cu.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
            len(spec.extents),
            address,
            [cu.cuuint64_t(extent) for extent in spec.extents],
            [cu.cuuint64_t(stride) for stride in spec.strides],
            [cu.cuuint32_t(extent) for extent in spec.box],
            [cu.cuuint32_t(1) for _ in spec.box],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{spec.swizzle}B"),
            # Promotion to 256 bytes is slower where a pitch is not a multiple of 128, and no faster elsewhere.
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,  # which fills with zeros
        )
    )
