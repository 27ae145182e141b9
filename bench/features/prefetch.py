"""A transposition that fetches each tile of its input ahead of time."""

import halide as hl

from common import Case, FULL_HD, Schedule, Size, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.Float(32), "input", FULL_HD)
    out = hl.Func("out")
    out[x, y] = image[y, x]
    if schedule == "cpu":
        out.tile(x, y, xo, yo, xi, yi, 16, 16).vectorize(xi).parallel(yo)
        out.prefetch(image, xo, xo, 2, hl.PrefetchBoundStrategy.NonFaulting)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": picture(h, w)}, [w, h])
