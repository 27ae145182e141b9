"""Replaces each pixel by the index of the nearest of 48 colours, after an ordered dither."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, Schedule, Size, c, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise

LARGE = FULL_HD
COLOURS = 48


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", [*LARGE, 3])
    colours = image_param(hl.UInt(8), "colours", [3, COLOURS])
    dithered, nearest, out = hl.funcs("dithered nearest out")

    def bayer(u: hl.Expr, v: hl.Expr) -> hl.Expr:
        return 2 * ((u ^ v) & 1) + (v & 1)

    noise = 4 * bayer(hl.i32(x), hl.i32(y)) + bayer(x >> 1, y >> 1) - 8
    dithered[x, y, c] = hl.i16(image[x, y, c]) + hl.i16(noise)
    k = hl.RDom([(0, COLOURS)], "k")
    differences = [dithered[x, y, i] - hl.i16(colours[i, k.x]) for i in range(3)]
    distance = sum(hl.i32(d) * d for d in differences)
    nearest[x, y] = (hl.Int(32).max(), 0)
    least, index = nearest[x, y][0], nearest[x, y][1]
    nearest[x, y] = (hl.min(least, distance), hl.select(distance < least, k.x, index))
    out[x, y] = hl.u8(nearest[x, y][1])

    if schedule == "cpu":
        out.split(x, xo, xi, 32).vectorize(xi).parallel(y, 8)
        dithered.compute_at(out, xo).vectorize(x).unroll(c)
        nearest.compute_at(out, xo).vectorize(x).update().reorder(x, k.x).vectorize(x)
    elif schedule == "gpu":
        out.gpu_tile(x, y, xo, yo, xi, yi, 32, 8)
    return pipeline(out, LARGE)


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    colours = np.random.default_rng(43).integers(0, 256, (COLOURS, 3), dtype=np.uint8)
    return Case({"input": quantise(picture(w, h, 3, seed=43)), "colours": colours}, [w, h])
