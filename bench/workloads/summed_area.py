"""Adaptive threshold of 8-bit grey against the mean of a box of any radius, from a summed-area table."""

import halide as hl

from common import Case, FULL_HD, GUARD, ROUND_UP, Schedule, Size, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise, scalar_param

LARGE = FULL_HD
RADIUS = 15


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", LARGE)
    radius = scalar_param(hl.Int(32), "radius", RADIUS)
    width, height = image.width(), image.height()
    table, out = hl.funcs("table out")

    # table[x, y] is the sum of the pixels that are left of x and above y.
    across, down = hl.RDom([(0, width)], "across"), hl.RDom([(0, height)], "down")
    table[x, y] = hl.undef(hl.UInt(32))
    table[x, 0] = hl.u32(0)
    column = image[hl.clamp(x - 1, 0, width - 1), down.x]
    table[x, down.x + 1] = table[x, down.x] + hl.select(x > 0, hl.u32(column), 0)
    table[across.x + 1, y] += table[across.x, y]

    left, right = (hl.clamp(edge, 0, width) for edge in (x - radius, x + radius + 1))
    top, bottom = (hl.clamp(edge, 0, height) for edge in (y - radius, y + radius + 1))
    box = table[right, bottom] - table[left, bottom] - table[right, top] + table[left, top]
    area = hl.u32((right - left) * (bottom - top))
    out[x, y] = hl.select(hl.u32(image[x, y]) * area * 16 < box * 15, hl.u8(0), hl.u8(255))

    if schedule == "cpu":
        out.vectorize(x, 16).parallel(y, 16)
        table.compute_root().update(0).vectorize(x, 8, ROUND_UP)
        table.update(1).split(x, xo, xi, 256, ROUND_UP).reorder(xi, down.x, xo).vectorize(xi, 8).parallel(xo)
        # Four rows at once hide the latency of the running sums.
        table.update(2).split(y, yo, yi, 4, ROUND_UP).reorder(yi, across.x, yo).unroll(yi).parallel(yo, 8, GUARD)
    elif schedule == "gpu":
        out.gpu_tile(x, y, xo, yo, xi, yi, 32, 8)
        table.compute_root()
        table.update(0).gpu_tile(x, xo, xi, 64, GUARD)
        table.update(1).gpu_tile(x, xo, xi, 64, GUARD)
        table.update(2).gpu_tile(y, yo, yi, 32, GUARD)
    return pipeline(out, LARGE)


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    return Case({"input": quantise(picture(w, h, seed=24))}, [w, h], {"radius": RADIUS})
