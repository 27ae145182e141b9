"""A costly stage that slides ahead of its consumer, on a thread of its own."""

import halide as hl

from common import Case, FULL_HD, GUARD, Schedule, Size, x, y, yi, yo
from common import dimensions, image_param, picture, pipeline


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.Float(32), "input", FULL_HD)
    tone, out = hl.funcs("tone out")
    tone[x, y] = hl.exp(-image[x, y])
    out[x, y] = hl.log(tone[x, y] + tone[x, y + 1] + tone[x, y + 2])
    if schedule == "cpu":
        out.split(y, yo, yi, 16, GUARD).vectorize(x, 16)
        tone.store_root().compute_at(out, yo).fold_storage(y, 64).vectorize(x, 16).async_()
    return pipeline(out, FULL_HD)


def case(size: Size) -> Case:
    w, h = dimensions(size, FULL_HD)
    return Case({"input": picture(w, h + 2)}, [w, h])
