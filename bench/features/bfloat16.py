"""Products of neighbours, rounded to bf16."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.Float(32), "input", FULL_HD)
    left, right = (hl.cast(hl.BFloat(16), image[x + d, y]) for d in (0, 1))
    out = hl.Func("out")
    out[x, y] = hl.f32(left * right)
    if schedule == "cpu":
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 32)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": picture(w + 1, h)}, [w, h])
