"""Sorts each pair of rows, by an update that swaps."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", FULL_HD)
    pairs, out = hl.funcs("pairs out")
    i = hl.Var("i")
    pairs[x, i, y] = image[x, 2 * y + i]
    upper, lower = pairs[x, 0, y], pairs[x, 1, y]
    pairs[x, hl.scatter([0, 1]), y] = hl.gather([hl.min(upper, lower), hl.max(upper, lower)])
    out[x, y] = pairs[x, y % 2, y / 2]
    if schedule == "cpu":
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 64)
        pairs.compute_at(out, yo).vectorize(x, 64).update().vectorize(x, 64, GUARD)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": quantise(picture(w, h))}, [w, h])
