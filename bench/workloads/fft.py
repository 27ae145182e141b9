"""Two-dimensional FFTs of a batch of 64x64 complex float32 tiles, in radix-4 Stockham passes."""

import math

import halide as hl
import numpy as np

from common import Case, Schedule, Size, x, xi, xo, y, yi, yo
from common import image_param, pipeline, require_dense

N = 64
LARGE = 512  # tiles

q, n = hl.vars("q n")


def butterflies(f: hl.Func, span: int, twiddle: hl.Func, name: str) -> tuple[hl.Func, hl.Func]:
    """Join four transforms of `span` rows into one: the butterflies, and their results in order."""
    butterfly, ordered = hl.funcs(f"{name} {name}_ordered")
    terms = []
    for p in range(4):
        re, im = (f[x, y + p * N // 4, n][part] for part in range(2))
        if p and span > 1:
            cos, sin = (twiddle[(y % span) * (p * N // (4 * span))][part] for part in range(2))
            re, im = re * cos - im * sin, re * sin + im * cos
        terms.append((re, im))
    (ar, ai), (br, bi), (cr, ci), (dr, di) = terms
    butterfly[x, q, y, n] = (
        hl.mux(q, [(ar + cr) + (br + dr), (ar - cr) + (bi - di), (ar + cr) - (br + dr), (ar - cr) - (bi - di)]),
        hl.mux(q, [(ai + ci) + (bi + di), (ai - ci) - (br - dr), (ai + ci) - (bi + di), (ai - ci) + (br - dr)]),
    )
    ordered[x, y, n] = butterfly[x, (y // span) % 4, y // (4 * span) * span + y % span, n]
    return butterfly.bound(q, 0, 4).bound(y, 0, N // 4), ordered


def transform_columns(f: hl.Func, twiddle: hl.Func, name: str, schedule: Schedule) -> hl.Func:
    """Transform each column of `f`, and transpose the result."""
    passes = []
    for span in (1, 4, 16):
        butterfly, f = butterflies(f, span, twiddle, f"{name}_{span}")
        passes.append(butterfly)
    transposed = hl.Func(name)
    transposed[x, y, n] = f[y, x, n]
    transposed.bound(x, 0, N).bound(y, 0, N)

    if schedule == "cpu":
        # Eight columns at a time, one in each lane, then transposed in blocks of 8x8.
        transposed.tile(x, y, xo, yo, xi, yi, 8, 8).vectorize(xi).unroll(yi)
        for butterfly in passes:
            butterfly.compute_at(transposed, yo).vectorize(x).unroll(q)
        f.compute_at(transposed, xo).reorder_storage(y, x, n).vectorize(x).unroll(y)
    elif schedule == "gpu":
        transposed.compute_root().tile(x, y, xo, yo, xi, yi, 16, 16).reorder(xo, xi, yi, yo)
        transposed.gpu_threads(xi, yi).gpu_blocks(yo, n)
        for butterfly in passes:
            butterfly.compute_at(transposed, yo).reorder(q, x, y).unroll(q).gpu_threads(x, y)
    return transposed


def build(schedule: Schedule) -> hl.Pipeline:
    re, im = (image_param(hl.Float(32), name, [N, N, LARGE]) for name in ("re", "im"))
    signal, twiddle = hl.funcs("signal twiddle")
    signal[x, y, n] = (re[x, y, n], im[x, y, n])
    angle = hl.f32(x) * (-2 * math.pi / N)
    twiddle[x] = (hl.cos(angle), hl.sin(angle))
    half = transform_columns(signal, twiddle, "half", schedule)
    out = transform_columns(half, twiddle, "out", schedule)

    if schedule == "cpu":
        out.parallel(n)
        half.compute_at(out, n)
    if schedule != "none":
        twiddle.compute_root()

    p = pipeline(out, [N, N, LARGE])
    require_dense(p, re, [N])
    require_dense(p, im, [N])
    return p


def case(size: Size) -> Case:
    tiles = {"tiny": 1, "small": 8, "large": LARGE}[size]
    re, im = np.random.default_rng(22).standard_normal((2, tiles, N, N), dtype=np.float32)
    return Case({"re": re, "im": im}, [N, N, tiles])
