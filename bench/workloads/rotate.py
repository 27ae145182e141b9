"""Rotation of planar 8-bit RGB about its centre by any angle, with bilinear sampling and edges repeated."""

import halide as hl

from common import Case, FULL_HD, Schedule, Size, c, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise, scalar_param

LARGE = FULL_HD
ANGLE = 0.3


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", [*LARGE, 3])
    angle = scalar_param(hl.Float(32), "angle", ANGLE)
    width, height = image.width(), image.height()
    turn, source, out = hl.funcs("turn source out")

    turn[()] = (hl.cos(angle), hl.sin(angle))
    cos, sin = turn[()][0], turn[()][1]
    cx, cy = hl.f32(width - 1) / 2, hl.f32(height - 1) / 2
    u = hl.clamp(cx + (x - cx) * cos - (y - cy) * sin, 0.0, hl.f32(width - 1))
    v = hl.clamp(cy + (x - cx) * sin + (y - cy) * cos, 0.0, hl.f32(height - 1))
    column, row = hl.min(hl.i32(u), width - 2), hl.min(hl.i32(v), height - 2)
    source[x, y] = (column, row, u - column, v - row)

    column, row = hl.clamp(source[x, y][0], 0, width - 2), hl.clamp(source[x, y][1], 0, height - 2)
    upper, lower = (
        hl.lerp(hl.f32(image[column, row + d, c]), hl.f32(image[column + 1, row + d, c]), source[x, y][2])
        for d in (0, 1)
    )
    out[x, y, c] = hl.u8(hl.lerp(upper, lower, source[x, y][3]) + 0.5)

    out.output_buffer().dim(2).set_bounds(0, 3)
    if schedule == "cpu":
        # Tiles keep the slanted rows that they read in the cache.
        turn.compute_root()
        vector = hl.Var("vector")
        out.tile(x, y, xo, yo, xi, yi, 64, 32).split(xi, vector, xi, 8).reorder(xi, c, vector, yi, xo, yo)
        out.vectorize(xi).unroll(c).parallel(yo)
        source.compute_at(out, vector).vectorize(x)
    elif schedule == "gpu":
        turn.compute_root()
        out.reorder(c, x, y).unroll(c).gpu_tile(x, y, xo, yo, xi, yi, 16, 16)
        source.compute_at(out, xi)
    return pipeline(out, [*LARGE, 3])


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    return Case({"input": quantise(picture(w, h, 3, seed=27))}, [w, h, 3], {"angle": ANGLE}, tolerance=1)
