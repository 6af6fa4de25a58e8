"""The wgmma wrapper, which is generated because its list of operands depends on the tile."""

from tilewright.problem import dtypes

_NAMES = {"fp16": "f16", "bf16": "bf16", "e4m3": "e4m3", "e5m2": "e5m2", "int8": "s8", "fp32": "tf32"}


def wgmma(cols: int, x_dtype: str, y_dtype: str, x_k_major: bool, y_k_major: bool, negated: bool = False) -> str:
    """An X that tensor cores cannot read as it is stored comes from registers, in Y's type."""
    count, halves, whole = cols // 2, y_dtype in ("fp16", "bf16"), y_dtype == "int8"
    in_registers = x_dtype != y_dtype if halves else not x_k_major
    types = ("s32" if whole else "f32", _NAMES[y_dtype if in_registers else x_dtype], _NAMES[y_dtype])
    x_inputs = [f'"r"(x[{i}])' for i in range(4)] if in_registers else ['"l"(x)']
    y = count + len(x_inputs)
    x = f"{{{_registers(count, y)}}}" if in_registers else f"%{count}"
    # The signs of both operands, and whether each that lies in shared memory is transposed.
    signs = [-1 if negated else 1, 1] * (not whole)
    flags = signs + [not x_k_major] * (halves and not in_registers) + [not y_k_major] * halves
    sums = ", ".join(f'"+{"r" if whole else "f"}"(sums[{i}])' for i in range(count))
    depth = 32 // dtypes.itemsize(y_dtype)
    parameters = f"{'int' if whole else 'float'} (&sums)[{count}], {'const u32 (&x)[4]' if in_registers else 'u64 x'}"
    name, minus = ("wgmma_negated", "-") if negated else ("wgmma", "")
    return f"""namespace ptx {{
// sums[64, {cols}] = {minus}X[64, {depth}] * Y[{cols}, {depth}]^T, plus the old sums if `add`. A u64 is a descriptor.
TW_DEVICE void {name}({parameters}, u64 y, bool add) {{
  asm volatile("{{.reg .pred add; setp.ne.b32 add, %{y + 1}, 0;"
               " wgmma.mma_async.sync.aligned.m64n{cols}k{depth}.{".".join(types)} {{{_registers(0, count)}}},"
               " {x}, %{y}, add{"".join(f", {int(flag)}" for flag in flags)};}}"
               : {sums}
               : {", ".join(x_inputs)}, "l"(y), "r"((int)add));
}}
}}  // namespace ptx"""


def _registers(first: int, end: int) -> str:
    return ", ".join(f"%{i}" for i in range(first, end))
