"""Float32 matrix product of any size (large: 1024 x 1024 x 1024), all row-major."""

import halide as hl
import numpy as np

from common import Case, ROUND_UP, Schedule, Size, x, xi, xo, y, yi, yo
from common import dimensions, gpu_shared, image_param, pipeline

N = 1024


def build(schedule: Schedule) -> hl.Pipeline:
    a = image_param(hl.Float(32), "a", [N, N])
    b = image_param(hl.Float(32), "b", [N, N])
    lhs, rhs, product, out = hl.funcs("lhs rhs product out")

    r = hl.RDom([(0, a.width())], "r")
    lhs[x, y] = a[x, y]
    rhs[x, y] = b[x, y]
    product[x, y] = 0.0
    product[x, y] += lhs[r.x, y] * rhs[x, r.x]
    out[x, y] = product[x, y]

    if schedule == "cpu":
        # 6 x 4 vectors of accumulators run down a packed 64-column panel of b.
        out.tile(x, y, xo, yo, xi, yi, 64, 6).reorder(xi, yi, yo, xo).parallel(xo)
        out.vectorize(xi, 16).unroll(xi).unroll(yi)
        rhs.compute_at(out, xo).vectorize(x, 16).unroll(x)
        product.compute_at(out, yo).vectorize(x, 16).unroll(x).unroll(y)
        product.update().reorder(x, y, r.x).vectorize(x, 16).unroll(x).unroll(y)
    elif schedule == "gpu":
        # A block makes 64 x 64 values, a thread 4 x 4, from slabs 16 deep in shared memory.
        px, py = hl.vars("px py")
        ro, ri = hl.RVar("ro"), hl.RVar("ri")
        out.tile(x, y, xo, yo, xi, yi, 64, 64).tile(xi, yi, px, py, 4, 4).unroll(px).unroll(py)
        out.gpu_blocks(xo, yo).gpu_threads(xi, yi)
        product.compute_at(out, xo).store_in(hl.MemoryType.Register)
        for stage in (product, product.update()):
            stage.tile(x, y, px, py, 4, 4, ROUND_UP).unroll(px).unroll(py).gpu_threads(x, y)
        product.update().split(r.x, ro, ri, 16).reorder(px, py, ri, x, y, ro)
        for f in (lhs, rhs):
            gpu_shared(f, hl.LoopLevel(product, ro), 16, 16)
    return pipeline(out, [N, N])


def case(size: Size) -> Case:
    columns, rows = dimensions(size, (N, N))
    depth = {"tiny": 43, "small": 203, "large": N}[size]
    rng = np.random.default_rng(13)
    a = rng.standard_normal((rows, depth), dtype=np.float32)
    b = rng.standard_normal((depth, columns), dtype=np.float32)
    return Case({"a": a, "b": b}, [columns, rows])
