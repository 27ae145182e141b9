"""A cubic and a quotient, neither fused nor reordered."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.Float(32), "input", FULL_HD)
    v = image[x, y]
    out = hl.Func("out")
    out[x, y] = hl.strict_float((((0.3 * v - 1.1) * v + 1.7) * v + 0.1) / 3.0)
    if schedule == "cpu":
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 16)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": picture(w, h)}, [w, h])
