"""Quantised matrix product: uint8 activations times int8 weights, requantised to uint8."""

import halide as hl
import numpy as np

from common import Case, ROUND_UP, Schedule, Size, x, xi, xo, y, yi, yo
from common import dimensions, gpu_shared, image_param, picture, pipeline, quantise, scalar_param

N = 1024
SCALARS = {"multiplier": 1_518_500_250, "shift": 9, "zero_point": 128}  # the multiplier is Q31


def build(schedule: Schedule) -> hl.Pipeline:
    a = image_param(hl.UInt(8), "a", [N, N])  # its width is a multiple of 4
    b = image_param(hl.Int(8), "b", [N, N])
    bias = image_param(hl.Int(32), "bias", [N])
    multiplier, shift, zero_point = (scalar_param(hl.Int(32), *item) for item in SCALARS.items())
    k = hl.Var("k")
    lhs, packed, product, out = hl.funcs("lhs packed product out")

    # Four consecutive terms of each sum lie side by side, as dot-product instructions want.
    r = hl.RDom([(0, 4), (0, a.width() // 4)], "r")
    lhs[k, x, y] = a[4 * x + k, y]
    packed[k, x, y] = b[x, 4 * y + k]
    product[x, y] = bias[x]
    product[x, y] += hl.i32(lhs[r.x, r.y, y]) * hl.i32(packed[r.x, x, r.y])
    scaled = hl.rounding_mul_shift_right(product[x, y], multiplier, 31)
    out[x, y] = hl.u8_sat(hl.rounding_shift_right(scaled, hl.u32(shift)) + zero_point)

    if schedule == "cpu":
        out.tile(x, y, xo, yo, xi, yi, 64, 6).reorder(xi, yi, yo, xo).parallel(xo)
        out.vectorize(xi, 16).unroll(xi)
        packed.compute_at(out, xo).unroll(k).vectorize(x)
        product.compute_at(out, yo).vectorize(x, 16).unroll(x).unroll(y)
        update = product.update().split(x, xo, xi, 16).reorder(r.x, xi, xo, y, r.y)
        update.atomic().vectorize(r.x).vectorize(xi).unroll(xo).unroll(y)
    elif schedule == "gpu":
        # A block makes 64 x 64 values, a thread 4 x 4, from slabs 64 deep in shared memory.
        px, py = hl.vars("px py")
        ro, ri = hl.RVar("ro"), hl.RVar("ri")
        out.tile(x, y, xo, yo, xi, yi, 64, 64).tile(xi, yi, px, py, 4, 4).unroll(px).unroll(py)
        out.gpu_blocks(xo, yo).gpu_threads(xi, yi)
        product.compute_at(out, xo).store_in(hl.MemoryType.Register)
        for stage in (product, product.update()):
            stage.tile(x, y, px, py, 4, 4, ROUND_UP).unroll(px).unroll(py).gpu_threads(x, y)
        product.update().split(r.y, ro, ri, 16).reorder(r.x, px, py, ri, x, y, ro)
        product.update().unroll(r.x)
        for f in (lhs, packed):
            gpu_shared(f, hl.LoopLevel(product, ro), 16, 16)
            f.unroll(k)
    return pipeline(out, [N, N])


def case(size: Size) -> Case:
    columns, rows = dimensions(size, (N, N))
    depth = {"tiny": 44, "small": 204, "large": N}[size]
    rng = np.random.default_rng(15)
    a = quantise(picture(depth, rows, seed=15))
    b = np.clip(np.rint(rng.normal(0, 32, (depth, columns))), -127, 127).astype(np.int8)
    # The bias includes the correction for the activations' zero point of 128.
    bias = rng.integers(-5000, 5000, columns) - 128 * b.sum(axis=0)
    return Case({"a": a, "b": b, "bias": bias.astype(np.int32)}, [columns, rows], SCALARS)
