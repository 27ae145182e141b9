"""White top-hat of 8-bit grey: the picture minus its opening by a 9x9 square, edges repeated."""

from collections.abc import Callable

import halide as hl

from common import Case, Schedule, Size, ULTRA_HD, x, xi, xo, y, yi, yo
from common import dimensions, gpu_shared, image_param, picture, pipeline, quantise

LARGE = ULTRA_HD


def square(f: hl.Func, pick: Callable[..., hl.Expr], name: str) -> list[hl.Func]:
    """The extreme of each 9x9 square, and the steps to it: nine samples are three groups of three."""
    rows3, rows9, columns3, result = hl.funcs(f"{name}_rows3 {name}_rows9 {name}_columns3 {name}")
    rows3[x, y] = pick(f[x, y - 1], f[x, y], f[x, y + 1])
    rows9[x, y] = pick(rows3[x, y - 3], rows3[x, y], rows3[x, y + 3])
    columns3[x, y] = pick(rows9[x - 1, y], rows9[x, y], rows9[x + 1, y])
    result[x, y] = pick(columns3[x - 3, y], columns3[x, y], columns3[x + 3, y])
    return [rows3, rows9, columns3, result]


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", LARGE)
    padded, out = hl.funcs("padded out")
    padded[x, y] = hl.BoundaryConditions.repeat_edge(image)[x, y]
    erosion = square(padded, hl.min, "eroded")
    dilation = square(erosion[-1], hl.max, "opened")
    out[x, y] = hl.saturating_sub(image[x, y], dilation[-1][x, y])

    if schedule == "cpu":
        # Line buffers that slide down each strip.
        out.split(y, yo, yi, 64).parallel(yo).vectorize(x, 32)
        for f in (padded, erosion[0], erosion[3], dilation[0]):
            f.store_at(out, yo).compute_at(out, yi).vectorize(x, 32)
        for f in (*erosion[1:3], *dilation[1:3]):
            f.compute_at(out, yi).hoist_storage(out, yo).vectorize(x, 32)
    elif schedule == "gpu":
        for result, rows9 in ((erosion[3].compute_root(), erosion[1]), (out, dilation[1])):
            result.gpu_tile(x, y, xo, yo, xi, yi, 32, 8)
            gpu_shared(rows9, hl.LoopLevel(result, xo))
    return pipeline(out, LARGE)


def case(size: Size) -> Case:
    w, h = dimensions(size, LARGE)
    return Case({"input": quantise(picture(w, h, seed=21))}, [w, h])
