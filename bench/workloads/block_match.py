"""Motion search: for each 16x16 block of 8-bit grey, the offset of 16x16 with the least sum of absolute differences."""

import halide as hl
import numpy as np

from common import Case, GUARD, Schedule, Size, x, xi, xo, y, yi, yo
from common import dimensions, image_param, picture, pipeline, quantise

LARGE = (1280, 720)
BLOCK, REACH = 16, 8


def build(schedule: Schedule) -> hl.Pipeline:
    current = image_param(hl.UInt(8), "current", LARGE)
    reference = image_param(hl.UInt(8), "reference", [n + 2 * REACH for n in LARGE], [-REACH] * 2)
    dx, dy = hl.vars("dx dy")
    cost, best, out = hl.funcs("cost best out")

    r = hl.RDom([(0, BLOCK), (0, BLOCK)], "r")
    u, v = x * BLOCK + r.x, y * BLOCK + r.y
    cost[dx, dy, x, y] = hl.u16(0)
    cost[dx, dy, x, y] += hl.u16(hl.absd(current[u, v], reference[u + dx, v + dy]))

    # The cost is in the high bits and the offset in the low ones, so the least key names the best offset.
    s = hl.RDom([(-REACH, 2 * REACH), (-REACH, 2 * REACH)], "s")
    key = (hl.u32(cost[s.x, s.y, x, y]) << 8) | hl.u32((s.y + REACH) * 2 * REACH + s.x + REACH)
    best[x, y] = hl.UInt(32).max()
    best[x, y] = hl.min(best[x, y], key)
    offset = hl.i32(best[x, y] & 255)
    out[x, y] = (hl.i8(offset % (2 * REACH) - REACH), hl.i8(offset // (2 * REACH) - REACH), hl.u16(best[x, y] >> 8))

    if schedule == "cpu":
        # A lane for each horizontal offset, and four vertical ones to share each pixel of the block.
        out.parallel(y)
        best.compute_at(out, x).update().atomic().vectorize(s.x)
        stored = cost.in_().compute_at(out, x).split(dy, yo, yi, 4).vectorize(dx).unroll(yi)
        cost.compute_at(stored, yo).vectorize(dx).unroll(dy)
        cost.update().reorder(dx, dy, r.x, r.y).vectorize(dx).unroll(dy).unroll(r.x, 4)
    elif schedule == "gpu":
        cost.in_().compute_root().gpu_blocks(x, y).gpu_threads(dx, dy)
        out.gpu_tile(x, y, xo, yo, xi, yi, 8, 4, GUARD)
    return pipeline(out, [n // BLOCK for n in LARGE])


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    reference = quantise(picture(w + 2 * REACH, h + 2 * REACH, seed=31))
    rows, columns = np.mgrid[:h, :w]
    current = reference[rows + 2 + 12 * columns // w, columns + 3 + 10 * rows // h]
    inputs = {"current": current, "reference": reference}
    return Case(inputs, [w // BLOCK, h // BLOCK], input_min={"reference": [-REACH] * 2})
