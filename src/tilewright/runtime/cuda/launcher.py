"""The hot path of a launch. The kernel's argument is built once, and each call rewrites only what has changed."""

import ctypes
import functools
import threading
from collections.abc import Sequence
from typing import Any

from tilewright.runtime.argument import Argument
from tilewright.runtime.cuda.driver import check, driver, inside
from tilewright.runtime.cuda.failures import failure
from tilewright.runtime.device import Launcher
from tilewright.runtime.kernel import Image, Launch, TensorMap


def launch_config(image: Image, cluster: int, clusters: int, dependent: bool) -> Any:
    cu = driver()
    attributes = []
    if cluster > 1:
        attributes.append(attribute := cu.CUlaunchAttribute())
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = cluster, 1, 1
    if dependent:
        attributes.append(attribute := cu.CUlaunchAttribute())
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
    config = cu.CUlaunchConfig()
    config.gridDimX, config.blockDimX = clusters * cluster, image.threads
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.sharedMemBytes = image.shared_bytes
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


def launcher(context: Any, function: Any, image: Image, launch: Launch, clusters: int) -> Launcher:
    cu = driver()
    config = launch_config(image, launch.kernel.cluster, clusters, launch.dependent)
    argument = Argument(launch)
    maps = [_MapInPlace(*place) for place in argument.maps]
    launch_kernel, replace_address = cu.cuLaunchKernelEx, cu.cuTensorMapReplaceAddress
    lock = threading.Lock()  # the driver copies the argument during the launch, with the GIL released
    last_stream = -1

    def run(values: Sequence[Any], stream: int, in_context: bool = False) -> None:
        nonlocal last_stream
        with lock:
            for cell, slot in argument.numbers:
                cell.value = values[slot]
            for cell, slot, offset in argument.pointers:
                cell.value = values[slot] + offset
            for tensor in maps:
                if (address := values[tensor.slot] + tensor.offset) != tensor.address:
                    # Replacing the address is eight times quicker than encoding.
                    status = replace_address(tensor.map, address)[0] if tensor.address else tensor.encode(address)
                    if status:
                        break
                    tensor.address = address
            else:
                if stream != last_stream:
                    config.hStream, last_stream = cu.CUstream(stream), stream
                if not (status := launch_kernel(config, function, argument.list_address, 0)[0]):
                    return
        if in_context:
            raise failure(status, f"launching {launch.kernel.name}")
        # The driver refuses on a new thread, or when another GPU is selected. Asking first would slow every call.
        with inside(context):
            run(values, stream, True)

    return run


class _MapInPlace:
    def __init__(self, spec: TensorMap, destination: int) -> None:
        self._spec, self.map = spec, driver().CUtensorMap(_ptr=destination)
        self.slot, self.offset = int(spec.address.slot), spec.address.offset
        self.address = 0  # until it is encoded

    def encode(self, address: int) -> Any:
        """Returns the driver's status."""
        cu, spec = driver(), self._spec
        element = "TFLOAT32" if spec.as_tf32 else f"UINT{8 * spec.itemsize}"
        status = _encoder(cu)(
            self.map.getPtr(),
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(spec.extents),
            address,
            _array(ctypes.c_uint64, spec.extents),
            _array(ctypes.c_uint64, spec.strides),
            _array(ctypes.c_uint32, spec.box),
            _array(ctypes.c_uint32, [1] * len(spec.box)),
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{spec.swizzle}B"),
            # Promotion to 256 bytes is slower where a pitch is not a multiple of 128, and no faster elsewhere.
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,  # which fills with zeros
        )
        return cu.CUresult(status)


@functools.cache
def _encoder(cu: Any) -> Any:
    """The driver's own cuTensorMapEncodeTiled, which asks for a map on 64 bytes. The bindings' gives it one inside a
    Python object, on 16."""
    enum, pointer = ctypes.c_int, ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(enum, pointer, enum, ctypes.c_uint32, *[pointer] * 5, *[enum] * 4)
    return signature(int(check(cu.cuGetProcAddress(b"cuTensorMapEncodeTiled", 12000, 0))))  # as of CUDA 12.0


def _array(ctype: Any, values: Sequence[int]) -> Any:
    return (ctype * len(values))(*values)
