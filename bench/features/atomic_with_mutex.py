"""The count and the last row of each value: a tuple that threads update under a lock."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, Schedule, Size, x
from common import dimensions, image_param, picture, pipeline, quantise


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(16), "input", FULL_HD)
    tally, out = hl.funcs("tally out")
    r = hl.RDom([(0, image.width()), (0, image.height())], "r")
    value = hl.i32(image[r.x, r.y] >> 4)
    tally[x] = (0, 0)
    tally[value] = (tally[value][0] + 1, hl.max(tally[value][1], r.y))
    out[x] = tally[x][0] * 4096 + tally[x][1]
    if schedule == "cpu":
        tally.compute_root().update().atomic().parallel(r.y, 8)
    return pipeline(out, [4096])


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": quantise(picture(w, h), np.uint16)}, [4096])
