"""The last place of each value, and the neighbour there: a tuple that threads update under a lock."""

import halide as hl
import numpy as np

from common import Case, FULL_HD, Schedule, Size, x
from common import dimensions, image_param, picture, pipeline, quantise


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(16), "input", FULL_HD)
    last, out = hl.funcs("last out")
    r = hl.RDom([(0, image.width() - 1), (0, image.height())], "r")
    value, place = hl.i32(image[r.x, r.y] >> 4), r.y * 4096 + r.x
    last[x] = (-1, hl.u16(0))
    is_later = place > last[value][0]
    last[value] = (hl.max(last[value][0], place), hl.select(is_later, image[r.x + 1, r.y], last[value][1]))
    out[x] = last[x][0] + last[x][1]
    if schedule == "cpu":
        last.compute_root().update().atomic(True).parallel(r.y, 8)
    return pipeline(out, [4096])


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": quantise(picture(w, h), np.uint16)}, [4096])
