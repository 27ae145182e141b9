"""Colour grading of interleaved 8-bit RGB through a 17x17x17 table, with tetrahedral interpolation in fixed point."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, Schedule, Size, c, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise, require_dense

LARGE = FULL_HD
NODES = 17
STRIDES = (1, NODES, NODES**2)  # in the table, of red, green and blue


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", [3, *LARGE])
    table = image_param(hl.UInt(16), "table", [NODES**3, 3])  # Q4
    cell, out = hl.funcs("cell out")

    # The path from a cell's first corner to its last takes the axes in order of falling fraction.
    r, g, b = (hl.u16(image[i, x, y] & 15) for i in range(3))
    first = sum(hl.u16(image[i, x, y] >> 4) * stride for i, stride in enumerate(STRIDES))
    most, least = hl.max(r, g, b), hl.min(r, g, b)
    red, green, blue = map(hl.u16, STRIDES)
    second = first + hl.select(r == most, red, g == most, green, blue)
    third = first + sum(STRIDES) - hl.select(b == least, blue, g == least, green, red)
    cell[x, y] = (first, second, third, most, r + g + b - most - least, least)

    first, second, third, most, middle, least = (cell[x, y][i] for i in range(6))
    corners = (first, second, third, first + sum(STRIDES))
    weights = (16 - most, most - middle, middle - least, least)
    terms = (w * table[hl.min(hl.i32(at), NODES**3 - 1), c] for w, at in zip(weights, corners, strict=True))
    out[c, x, y] = hl.u8((sum(terms) + 128) >> 8)

    out.output_buffer().dim(0).set_bounds(0, 3).dim(1).set_stride(3)
    if schedule == "cpu":
        out.split(x, xo, xi, 16).reorder(c, xi, xo, y).unroll(c).vectorize(xi).parallel(y, 16)
        cell.compute_at(out, xo).vectorize(x)
    elif schedule == "gpu":
        out.unroll(c).gpu_tile(x, y, xo, yo, xi, yi, 32, 8)
        cell.compute_at(out, xi)

    p = pipeline(out, [3, *LARGE])
    require_dense(p, image, [3])
    return p


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    b, g, r = np.mgrid[:NODES, :NODES, :NODES].reshape(3, -1) / (NODES - 1)
    graded = np.stack([(0.9 * r + 0.1 * g) ** 0.8, g * g * (3 - 2 * g), 0.8 * b + 0.2 * r * g])
    inputs = {
        "input": quantise(picture(w, h, 3, seed=34)).transpose(1, 2, 0),
        "table": np.rint(graded * 255 * 16).astype(np.uint16),
    }
    return Case(inputs, [3, w, h])
