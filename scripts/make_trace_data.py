"""Rewrites the traced pipelines of tests/features, and Halide's trace of each. Run it as `make data`."""

import os
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import halide as hl

FOLDER = Path(__file__).resolve().parent.parent / "tests/data/traces"
EXTENTS = [4, 3]
x, y = hl.vars("x y")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    builds = [chain, rows, window, vectors, tuples, scatter, accesses_only, two_outputs, remembered]
    # A process for each, since Halide appends $N to a name that the process has used before.
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(write, builds, chunksize=1)


def write(build: Callable[[], list[hl.Func]]) -> None:
    trace = FOLDER / f"{build.__name__}.trace"
    trace.unlink(missing_ok=True)
    os.environ["HL_TRACE_FILE"] = str(trace)
    pipeline = hl.Pipeline(build())
    hl.serialize_pipeline(pipeline, str(trace.with_suffix(".hlpipe")))
    pipeline.realize(EXTENTS)


def trace_all(*funcs: hl.Func) -> None:
    for func in funcs:
        func.trace_loads().trace_stores().trace_realizations()


def chain() -> list[hl.Func]:
    f, g, out = hl.funcs("f g out")
    f[x] = hl.f32(x) / 2
    g[x] = hl.u8(f[x] * 4)
    out[x, y] = g[x + 1] + hl.u8(y)
    f.compute_root().add_trace_tag("first").add_trace_tag("second")
    trace_all(f, g.compute_root(), out)
    return [out]


def rows() -> list[hl.Func]:
    f, out = hl.funcs("f out")
    f[x, y] = x + 10 * y
    out[x, y] = f[x + 1, y] * 2
    trace_all(f.compute_at(out, y), out)
    return [out]


def window() -> list[hl.Func]:
    f, out = hl.funcs("f out")
    f[y] = 10 * y
    out[x, y] = f[y] + f[y + 1] + x
    f.store_root().compute_at(out, y).trace_stores()
    return [out]


def vectors() -> list[hl.Func]:
    f, out = hl.funcs("f out")
    f[x, y] = hl.i16(x - y)
    out[x, y] = hl.u8(f[x, y])
    trace_all(f.compute_root().vectorize(x, 2), out.vectorize(x, 4))
    return [out]


def tuples() -> list[hl.Func]:
    f, out = hl.funcs("f out")
    f[x] = (x, hl.f64(x) + 0.5)
    f[x] = (f[x][0] + 7, hl.f64(2))
    out[x, y] = f[x][1]
    trace_all(f.compute_root(), out)
    return [out]


def scatter() -> list[hl.Func]:
    keys, counts, out = hl.funcs("keys counts out")
    r = hl.RDom([(0, 5)], "r")
    keys[x] = x * x
    counts[x] = 0
    counts[r * r % 4] += keys[r]
    out[x, y] = counts[x]
    trace_all(keys.compute_root(), counts.compute_root())
    return [out]


def accesses_only() -> list[hl.Func]:
    f, out = hl.funcs("f out")
    f[x] = x
    out[x, y] = f[x] + y
    f.compute_root().trace_loads()
    return [out.trace_stores()]


def two_outputs() -> list[hl.Func]:
    f, a, b = hl.funcs("f a b")
    f[x] = x
    a[x, y] = f[x] + y
    b[x, y] = a[x, y] * 2
    for func in (f.compute_root(), a, b):
        func.trace_realizations()
    return [a, b]


def remembered() -> list[hl.Func]:
    f, out = hl.funcs("f out")
    f[x] = x
    out[x, y] = f[x] + y
    f.compute_at(out, y).memoize().trace_stores().trace_realizations()
    return [out]


if __name__ == "__main__":
    main()
