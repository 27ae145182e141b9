"""3x3 float32 convolution layer with bias and ReLU, 64 to 128 channels, NHWC."""

import halide as hl
import numpy as np

from common import Case, GUARD, Schedule, Size, c, x, xi, xo, y, yi, yo
from common import image_param, picture, pipeline, require_dense

IN, OUT = 64, 128
LARGE = (120, 68, 4)  # width, height, batch


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.Float(32), "input", [IN, LARGE[0] + 2, LARGE[1] + 2, LARGE[2]])
    weights = image_param(hl.Float(32), "weights", [OUT, IN, 3, 3])
    bias = image_param(hl.Float(32), "bias", [OUT])
    n, co, ci = hl.vars("n co ci")
    conv, out = hl.funcs("conv out")

    r = hl.RDom([(0, IN), (0, 3), (0, 3)], "r")
    conv[c, x, y, n] = bias[c]
    conv[c, x, y, n] += weights[c, r.x, r.y, r.z] * image[r.x, x + r.y, y + r.z, n]
    out[c, x, y, n] = hl.max(conv[c, x, y, n], 0.0)

    out.output_buffer().dim(0).set_bounds(0, OUT).dim(1).set_stride(OUT)
    task = hl.Var("task")
    if schedule == "cpu":
        # 64 channels of 6 pixels: 24 vectors of accumulators.
        out.tile(c, x, co, xo, ci, xi, 64, 6).reorder(ci, xi, xo, co, y, n)
        out.vectorize(ci, 16).unroll(ci).unroll(xi).fuse(y, n, task).parallel(task)
        conv.compute_at(out, xo).vectorize(c, 16).unroll(c).unroll(x)
        conv.update().reorder(c, x, r.x, r.y, r.z).vectorize(c, 16).unroll(c).unroll(x)
    elif schedule == "gpu":
        # A block makes 128 channels of 8 x 4 pixels, a thread 4 channels of 4 pixels.
        out.split(c, ci, co, 4).tile(x, y, xo, yo, xi, yi, 8, 4)
        out.reorder(co, yi, ci, xi, xo, yo, n).unroll(co).unroll(yi)
        out.gpu_threads(ci, xi).gpu_blocks(xo, yo, n)
        conv.compute_at(out, ci).unroll(c).unroll(y)
        conv.update().reorder(c, y, r.x, r.y, r.z).unroll(c).unroll(y)
        tile = image.in_(conv).compute_at(out, xo).store_in(hl.MemoryType.GPUShared)
        channel, column, row, _ = tile.args()
        tile.tile(channel, column, co, xo, ci, xi, 32, 8, GUARD)
        tile.reorder(co, xo, row, ci, xi).gpu_threads(ci, xi)

    p = pipeline(out, [OUT, *LARGE])
    require_dense(p, image, [IN])
    require_dense(p, weights, [OUT, IN, 3])
    return p


def case(size: Size) -> Case:
    w, h, batch = {"tiny": (7, 5, 1), "small": (31, 23, 1), "large": LARGE}[size]
    rng = np.random.default_rng(14)
    maps = [picture(w + 2, h + 2, IN, seed=14 + i) - 0.5 for i in range(batch)]
    inputs = {
        "input": np.stack(maps).transpose(0, 2, 3, 1),
        "weights": rng.standard_normal((3, 3, IN, OUT), dtype=np.float32) / 24,
        "bias": rng.standard_normal(OUT, dtype=np.float32) / 20,
    }
    return Case(inputs, [OUT, w, h, batch])
