"""Lanczos-3 resize of planar 8-bit RGB by a run-time scale (small: x1.6, large: x0.4)."""

import math

import halide as hl

from common import Case, GUARD, Schedule, Size, ULTRA_HD, c, x, xi, xo, y, yi, yo
from common import image_param, picture, pipeline, quantise, scalar_param

LARGE, LARGE_SCALE = ULTRA_HD, 0.4
LARGE_OUT = [round(n * LARGE_SCALE) for n in LARGE]
LOBES = 3


def lanczos(t: hl.Expr) -> hl.Expr:
    a = hl.max(hl.abs(t), 1e-4) * math.pi
    return hl.select(hl.abs(t) < LOBES, LOBES * hl.sin(a) * hl.sin(a / LOBES) / (a * a), 0.0)


def build(schedule: Schedule) -> hl.Pipeline:
    image = image_param(hl.UInt(8), "input", [*LARGE, 3])
    scale = scalar_param(hl.Float(32), "scale", LARGE_SCALE)
    k = hl.Var("k")

    # The kernel widens when shrinking, so the number of taps depends on the scale.
    squeeze = hl.min(scale, 1.0)
    radius = LOBES / squeeze
    r = hl.RDom([(0, hl.i32(hl.ceil(2 * radius + 0.25)))], "r")

    def centre(v: hl.Var) -> hl.Expr:
        return (v + 0.5) / scale - 0.5

    def first(v: hl.Var) -> hl.Expr:
        return hl.i32(hl.ceil(centre(v) - radius))

    def tap(v: hl.Var, extent: hl.Expr) -> hl.Expr:
        return hl.clamp(first(v) + r.x, 0, extent - 1)

    def kernel(v: hl.Var, name: str) -> tuple[hl.Func, hl.Func, hl.Func]:
        raw, norm, weight = hl.funcs(f"{name}_raw {name}_norm {name}")
        raw[v, k] = lanczos((first(v) + k - centre(v)) * squeeze)
        norm[v] = 0.0
        norm[v] += raw[v, r.x]
        weight[v, k] = raw[v, k] / norm[v]
        return raw, norm, weight

    kernels = [(x, *kernel(x, "weight_x")), (y, *kernel(y, "weight_y"))]
    weight_x, weight_y = (entry[-1] for entry in kernels)

    tall, rows, wide, out = hl.funcs("tall rows wide out")
    tall[x, y, c] = 0.0
    tall[x, y, c] += weight_y[y, r.x] * image[x, tap(y, image.height()), c]
    rows[x, y, c] = tall[x, y, c]
    wide[x, y, c] = 0.0
    wide[x, y, c] += weight_x[x, r.x] * rows[tap(x, image.width()), y, c]
    out[x, y, c] = hl.u8(hl.clamp(wide[x, y, c] + 0.5, 0.0, 255.0))

    out.output_buffer().dim(2).set_bounds(0, 3)
    if schedule == "cpu":
        for v, raw, norm, weight in kernels:
            weight.compute_root().reorder_storage(k, v).reorder(k, v).parallel(v, 64, GUARD)
            raw.compute_at(weight, v)
            norm.compute_at(weight, v)
        # Strips of 16 rows are transposed, so that the horizontal pass runs on whole vectors.
        out.tile(x, y, xo, yo, xi, yi, 16, 16).reorder(xi, yi, xo, c, yo)
        out.vectorize(xi).unroll(yi).parallel(yo)
        wide.compute_at(out, xo).reorder_storage(y, x, c).vectorize(y)
        wide.update().split(x, xo, xi, 8).reorder(y, xi, r.x, xo).vectorize(y).unroll(xi)
        wide.in_(out).compute_at(out, xo).vectorize(y).unroll(x)
        rows.bound(x, 0, image.width()).compute_at(out, c).hoist_storage(out, yo)
        rows.reorder_storage(y, x, c).vectorize(x, 8).reorder(y, x).unroll(y)
        strip = tall.in_(rows).compute_at(out, c).hoist_storage(out, yo)
        strip.split(x, xo, xi, 128).vectorize(xi, 16).unroll(xi)
        tall.compute_at(strip, xo).vectorize(x, 16).unroll(x)
        tall.update().reorder(x, r.x).vectorize(x, 16).unroll(x)
    elif schedule == "gpu":
        for v, _, norm, weight in kernels:
            weight.compute_root().reorder(k, v).gpu_tile(v, xo, xi, 64, GUARD)
            norm.compute_at(weight, xi)
        for f, accumulator in ((rows, tall), (out, wide)):
            f.compute_root().reorder(c, x, y).unroll(c).gpu_tile(x, y, xo, yo, xi, yi, 32, 8)
            accumulator.compute_at(f, xi).unroll(c).update().reorder(c, r.x).unroll(c)
    return pipeline(out, [*LARGE_OUT, 3])


def case(size: Size) -> Case:
    w, h = {"tiny": (131, 19), "small": (157, 117), "large": LARGE}[size]
    scale = LARGE_SCALE if size == "large" else 1.6
    image = quantise(picture(w, h, 3, seed=11))
    extent = [round(w * scale), round(h * scale), 3]
    return Case({"input": image}, extent, {"scale": scale}, tolerance=1)
