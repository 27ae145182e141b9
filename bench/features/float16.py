"""A 2x2 average in f16."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.Float(16), "input", FULL_HD)
    quarter = hl.cast(hl.Float(16), 0.25)
    out = hl.Func("out")
    out[x, y] = (image[x, y] + image[x + 1, y] + image[x, y + 1] + image[x + 1, y + 1]) * quarter
    if schedule == "cpu":
        out.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, 32)
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": picture(w + 1, h + 1).astype(np.float16)}, [w, h])
