"""Applies a costly table of 65,536 entries, which is kept between runs."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise, scalar_param


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(16), "input", FULL_HD)
    gamma = scalar_param(hl.Float(32), "gamma", 2.2)
    table, out = hl.funcs("table out")
    table[x] = hl.pow((x + 1) / 65536.0, gamma)
    out[x, y] = table[hl.i32(image[x, y])]
    if schedule == "cpu":
        table.compute_root().vectorize(x, 16).memoize()
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 16)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": quantise(picture(w, h), np.uint16)}, [w, h], {"gamma": 2.2})
