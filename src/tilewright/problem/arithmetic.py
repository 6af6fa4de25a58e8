"""Rounding in whole numbers, which stays exact at sizes where floats would not."""


def ceil_div(value: int, step: int) -> int:
    return -(-value // step)


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step
