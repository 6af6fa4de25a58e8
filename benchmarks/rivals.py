"""What a determined cuBLAS user would do. Each function gives several runners for a stand, of which the best counts."""

import ctypes
import functools
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p

import torch
from cuda.pathfinder import load_nvidia_dynamic_lib

from tilewright.problem.arithmetic import round_up
from tilewright.tuning import cublas
from tilewright.tuning.stand import Runner, Stand

ALGORITHMS = 8
WORKSPACE_BYTES = 64 << 20
# From cuBLASLt's header.
_TYPES = {"fp32": 0, "fp16": 2, "bf16": 14}
_COMPUTE_FP32, _TRANSPOSE_A, _TRANSPOSE_B, _MAX_WORKSPACE = 68, 3, 4, 1
_HEURISTIC_WORDS = 12  # a result starts with its algorithm


def heuristic_algorithms(stand: Stand, stream: int) -> list[Runner]:
    """cuBLASLt's first suggestions for a plain product. It is column-major, so it is given B before A."""
    handle, workspace = _context()
    product, turned = stand.product, [letter == "t" for letter in stand.product.layout]
    operation, preference = _new("MatmulDesc", _COMPUTE_FP32, _TYPES["fp32"]), _new("MatmulPreference")
    for attribute, flag in ((_TRANSPOSE_A, turned[1]), (_TRANSPOSE_B, turned[0])):
        _call("MatmulDescSetAttribute", operation, attribute, byref(c_int(flag)), c_size_t(4))
    _call("MatmulPreferenceSetAttribute", preference, _MAX_WORKSPACE, byref(c_uint64(WORKSPACE_BYTES)), c_size_t(8))
    stored = [view.transposed if turn else view for view, turn in zip((product.a, product.b), turned, strict=True)]
    a, b, d = (
        _new("MatrixLayout", _TYPES[v.dtype], *map(c_int64, (*v.shape[::-1], max(v.strides[0], v.shape[1]))))
        for v in (*stored, product.d)
    )
    results, found = (c_uint64 * _HEURISTIC_WORDS * ALGORITHMS)(), c_int()
    _call("MatmulAlgoGetHeuristic", handle, operation, b, a, d, d, preference, ALGORITHMS, results, byref(found))
    sets = cublas.tensors(stand)

    def run(algorithm: ctypes.Array, index: int) -> None:
        at = {name: c_void_p(tensor.data_ptr()) for name, tensor in sets[index % stand.sets].items()}
        terms = (byref(c_float(1)), at["b"], b, at["a"], a, byref(c_float(0)), at["d"], d, at["d"], d)
        room = (c_void_p(workspace.data_ptr()), c_size_t(WORKSPACE_BYTES))
        _call("Matmul", handle, operation, *terms, algorithm, *room, c_void_p(stream))

    return [_checked(functools.partial(run, results[i]), sets[0], sets[0]["d"]) for i in range(found.value)]


def padding_by_hand(stand: Stand, stream: int) -> list[Runner]:
    """Copies into buffers that are already allocated and zeroed, then cuBLAS. The result is left in its padding."""
    sets = cublas.tensors(stand)
    ways = (_padded(stand, sets, step, whole) for step in (8, 64) for whole in (True, False))
    return [runner for runner in ways if runner]


def _padded(stand: Stand, sets: list[dict], step: int, whole: bool) -> Runner | None:
    """Rounds each stored row up to `step`. cuBLAS is given the `whole` buffers, or only their new pitches."""
    problem, first = stand.problem, sets[0]
    turned = {"a": problem.layout[0] == "t", "b": problem.layout[1] == "t", "d": False}
    axes = {"a": "mk", "b": "kn", "d": "mn"}
    along_rows = {name: axes[name][0 if turned[name] else 1] for name in axes}
    sizes = {axis: getattr(problem, axis) for axis in "mnk"}
    rounded = sizes | {axis: round_up(sizes[axis], step) for axis in along_rows.values()}
    if step > 8 and any(rounded[x] * rounded[y] > 16 * sizes[x] * sizes[y] for x, y in axes.values()):
        return None
    buffers, inner = {}, {}
    for name, tensor in first.items():
        shape = [(rounded if whole or axis == along_rows[name] else sizes)[axis] for axis in axes[name]]
        if shape != list(tensor.shape[-2:]):
            stored = tensor.new_zeros(*tensor.shape[:-2], *(shape[::-1] if turned[name] else shape))
            buffer = stored.mT if turned[name] else stored
            inner[name] = buffer[..., : tensor.shape[-2], : tensor.shape[-1]]
            buffers[name] = buffer if whole else inner[name]
    multiply = torch.bmm if first["d"].ndim > 2 else torch.mm

    def run(index: int) -> None:
        given = sets[index % stand.sets]
        for name in inner.keys() - {"d"}:
            inner[name].copy_(given[name])
        used = given | buffers
        multiply(used["a"], used["b"], out=used["d"])

    return _checked(run, first, inner.get("d", first["d"]))


def _checked(run: Runner, operands: dict, result: torch.Tensor) -> Runner:
    """A rival that computed something else would prove nothing."""
    result.fill_(torch.nan)
    run(0)
    expected = operands["a"] @ operands["b"]
    if not (result - expected).float().norm() < 0.02 * expected.float().norm():
        raise AssertionError("a rival's result differs from torch's")
    return run


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)


@functools.cache
def _context() -> tuple[c_void_p, torch.Tensor]:
    return _new(""), torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")


def _new(kind: str, *arguments: object) -> c_void_p:
    _call(f"{kind}Create", byref(made := c_void_p()), *arguments)
    return made


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise RuntimeError(f"cublasLt{name} returned {status}")
