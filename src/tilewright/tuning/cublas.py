"""The rival: cuBLAS's default choice, reached through torch, on a stand's own operands. Only ever timed."""

import contextlib
import functools
from typing import Any

from tilewright.problem import dtypes
from tilewright.problem.view import View
from tilewright.tuning.stand import Runner, Stand


@functools.cache
def load_torch() -> Any:
    """torch, or None unless it is installed and can use the GPU."""
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        import torch

        if torch.cuda.is_available():
            return torch
    return None


def runner(stand: Stand, stream: int) -> Runner | None:
    """What a torch user would run for the problem: one product, and then whatever of the epilogue it cannot fuse."""
    torch = load_torch()
    if torch is None:
        return None
    torch.cuda.set_stream(torch.cuda.ExternalStream(stream))
    product = stand.product
    widened = {} if product.d.dtype == product.a.dtype else {"out_dtype": _dtype(torch, product.d)}
    multiply, add_to = (torch.bmm, torch.baddbmm) if product.batch_shape else (torch.mm, torch.addmm)
    activate = {
        None: lambda d: d,
        "relu": torch.relu_,
        "gelu": torch.ops.aten.gelu_,
        "gelu_tanh": lambda d: torch.ops.aten.gelu_(d, approximate="tanh"),
        "silu": torch.ops.aten.silu_,
    }[product.activation]

    sets = tensors(stand)

    def run(index: int) -> None:
        t = sets[index % stand.sets]
        addends = [t[name] for name in ("c", "bias") if name in t]
        if addends:
            add_to(addends.pop(0), t["a"], t["b"], out=t["d"], **widened)
        else:
            multiply(t["a"], t["b"], out=t["d"], **widened)
        activate(t["d"].add_(addends[0]) if addends else t["d"])

    try:
        run(0)  # cuBLAS sets itself up at its first call, which a graph cannot capture
    except (RuntimeError, TypeError):  # torch has no product of these types
        return None
    return run


def tensors(stand: Stand) -> list[dict[str, Any]]:
    """Each of the stand's sets, as torch tensors under the names of a Product's fields."""
    views = stand.product.inputs | {"d": stand.product.d}
    return [
        {name: _tensor(load_torch(), view, int(values[view.slot])) for name, view in views.items()}
        for values in map(stand.values, range(stand.sets))
    ]


def _dtype(torch: Any, view: View) -> Any:
    return getattr(torch, dtypes.DTYPES[view.dtype].array_name)


def _tensor(torch: Any, view: View, address: int) -> Any:
    interface = {"shape": (view.span[1],), "typestr": "|u1", "data": (address, False), "version": 2}
    memory = torch.as_tensor(type("Memory", (), {"__cuda_array_interface__": interface})(), device="cuda")
    return memory.view(_dtype(torch, view)).as_strided(view.shape, view.strides, view.offset // view.itemsize)
