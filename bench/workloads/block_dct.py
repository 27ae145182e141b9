"""The 8x8 cosine transform of an 8-bit picture in fixed point, quantised by a table."""

import math

import halide as hl
import numpy as np

from common import Case, FULL_HD, Schedule, Size, x, y
from common import dimensions, image_param, picture, pipeline, quantise

LARGE = FULL_HD


def basis(k: int, n: int) -> int:
    """In Q12."""
    return round(4096 * math.sqrt((2 if k else 1) / 8) * math.cos(math.pi * k * (2 * n + 1) / 16))


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", LARGE)
    scale = image_param(hl.Int(16), "scale", [8, 8])  # Q15
    down, across, out = hl.funcs("down across out")
    u, v = hl.vars("u v")

    def transform(k: hl.Var, samples: list[hl.Expr], shift: int) -> hl.Expr:
        sums = [sum(hl.i32(sample) * basis(i, n) for n, sample in enumerate(samples)) for i in range(8)]
        return hl.i16((hl.mux(k, sums) + (1 << shift - 1)) >> shift)

    down[x, v, y] = transform(v, [hl.i16(image[x, 8 * y + n]) - 128 for n in range(8)], 9)
    across[v, u, x, y] = transform(u, [down[8 * x + n, v, y] for n in range(8)], 15)
    out[v, u, x, y] = hl.i16((hl.i32(across[v, u, x, y]) * scale[v, u] + (1 << 14)) >> 15)

    out.bound(u, 0, 8).bound(v, 0, 8)
    if schedule == "cpu":
        out.vectorize(v).unroll(u).parallel(y)
        down.compute_at(out, x).vectorize(x).unroll(v)
        down.in_().compute_at(out, x).reorder_storage(v, x, y).vectorize(x).unroll(v)
    elif schedule == "gpu":
        out.gpu_threads(v, u).gpu_blocks(x, y)
    return pipeline(out, [8, 8, LARGE[0] // 8, LARGE[1] // 8])


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    steps = 4 + 3 * np.add.outer(np.arange(8), np.arange(8))
    inputs = {"input": quantise(picture(w, h, seed=42)), "scale": (32768 // steps).astype(np.int16)}
    return Case(inputs, [8, 8, w // 8, h // 8])
