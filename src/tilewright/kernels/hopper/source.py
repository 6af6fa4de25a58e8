"""The source of one Hopper kernel: its constants, its wgmma wrapper and the struct of its argument."""

import functools
from ctypes import c_int32, c_void_p
from typing import NamedTuple

from tilewright.kernels.arguments import ExpressionParams, HandoverParams, MatrixParams, ScheduleParams
from tilewright.kernels.assembly import assemble
from tilewright.kernels.hopper.config import TILE_K, HopperConfig
from tilewright.kernels.hopper.rules import k_major
from tilewright.runtime.kernel import Kernel, TensorMapBytes, struct

OperandParams = struct(
    "OperandParams",
    map=TensorMapBytes,
    edge_map=TensorMapBytes,
    matrix=MatrixParams,
    end=c_void_p,
    **dict.fromkeys(("k", "outer_step", "inner_step"), c_int32),
)
Params = struct(
    "Params",
    x=OperandParams,
    y=OperandParams,
    d=struct("OutputParams", map=TensorMapBytes, matrix=MatrixParams),
    expression=ExpressionParams,
    schedule=ScheduleParams,
    handover=HandoverParams,
    prefetch_blocks=c_int32,
    next_starts_early=c_int32,
)


class Variant(NamedTuple):
    """What a binary depends on besides its config. Sizes, strides, scalars and which activation are arguments."""

    dtype: str
    out_dtype: str
    layout: str
    store: str  # "tma", "shifting", "pairs" or "elements"
    # "scale" for a host's alpha alone, "bias" to add that or device scalars, and "full" to add C and any activation.
    # The two commonest have kernels of their own because the full epilogue takes several times as long.
    epilogue: str
    c_dtype: str | None = None
    c_paired: bool = False


@functools.lru_cache(maxsize=4096)
def kernel(config: HopperConfig, variant: Variant) -> Kernel:
    x_k_major, y_k_major = k_major(config, variant.layout)
    constants: dict[str, int | bool | str] = {
        "Output": variant.out_dtype,
        "CType": variant.c_dtype or "void",
        "X_K_MAJOR": x_k_major,
        "Y_K_MAJOR": y_k_major,
        "TILE_ROWS": config.tile_rows,
        "TILE_COLS": config.tile_cols,
        "TILE_K": TILE_K,
        "COL_UNIT": config.col_unit,
        "SWAP": config.swap,
        "STAGES": config.stages,
        "CONSUMERS": config.consumers,
        "TEAMS": config.teams,
        "CLUSTER_ROWS": config.cluster_rows,
        "CLUSTER_COLS": config.cluster_cols,
        "SPLIT_K": config.split_k,
        "STREAM_K": config.stream > 0,
        "GATHER_X": config.gather_x,
        "GATHER_Y": config.gather_y,
        "BLOCKS_PER_SM": config.blocks_per_sm,
        "LOADER_REGISTERS": config.registers[0],
        "CONSUMER_REGISTERS": config.registers[1],
        "STORE_CHUNK": config.store_chunk,
        "TMA_STORE": variant.store == "tma",
        "SHIFTING_STORE": variant.store == "shifting",
        "OUTPUT_PAIRED": variant.store == "pairs",
        "C_PAIRED": variant.c_paired,
        "FUSED": variant.epilogue != "scale",
        "ACTIVATED": variant.epilogue == "full",
    }
    words = (config.kernel_text, variant.dtype, variant.layout, variant.out_dtype, variant.epilogue)
    return assemble(
        "tilewright_" + "_".join(words).replace("-", "_"),
        "hopper/gemm.cu",
        constants,
        Params,
        threads=config.threads,
        shared_bytes=config.shared_bytes,
        cluster=config.cluster,
        generated={"wgmma.cuh": _wgmma(config.tile_cols, variant.dtype, x_k_major, y_k_major)},
    )


def _wgmma(cols: int, dtype: str, x_k_major: bool, y_k_major: bool) -> str:
    count, element = cols // 2, {"fp16": "f16", "bf16": "bf16"}[dtype]
    registers = ", ".join(f"%{i}" for i in range(count))
    sums = ", ".join(f'"+f"(sums[{i}])' for i in range(count))
    return f"""namespace ptx {{
// sums[64, {cols}] = X[64, 16] * Y[{cols}, 16]^T, plus the old sums if `add`. x and y are descriptors.
TW_DEVICE void wgmma(float (&sums)[{count}], u64 x, u64 y, bool add) {{
  asm volatile("{{.reg .pred add; setp.ne.b32 add, %{count + 2}, 0;"
               " wgmma.mma_async.sync.aligned.m64n{cols}k16.f32.{element}.{element} {{{registers}}},"
               " %{count}, %{count + 1}, add, 1, 1, {int(not x_k_major)}, {int(not y_k_major)};}}"
               : {sums}
               : "l"(x), "l"(y), "r"((int)add));
}}
}}  // namespace ptx"""
