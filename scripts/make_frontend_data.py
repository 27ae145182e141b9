"""Rewrites the pipelines that the tests of the frontend and of schedules' legality read. Run it as `make data`."""

from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import halide as hl
import numpy as np

FOLDER = Path(__file__).resolve().parent.parent / "tests/data/frontend"
x, y, xo, xi = hl.vars("x y xo xi")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    # A process for each, since Halide appends $N to a name that the process has used before.
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(write, [directives, late, nest, operations, specialized, updates, wrappers], chunksize=1)


def write(build: Callable[[], list[hl.Func]]) -> None:
    hl.serialize_pipeline(hl.Pipeline(build()), str(FOLDER / f"{build.__name__}.hlpipe"))


def define(name: str, *values: hl.Expr) -> hl.Func:
    func = hl.Func(name)
    func[x] = values[0] if len(values) == 1 else values
    return func


def directives() -> list[hl.Func]:
    """Uses the directives that the format samples lack."""
    a, b, single, host, out = hl.funcs("a b single host out")
    image, k, t = hl.ImageParam(hl.Int(32), 1, "input"), hl.Param(hl.Int(32), "k"), hl.Var("t")
    a[x, y] = x + y
    b[x, y] = x - y
    single[x] = x
    host.define_extern("host_stage", [hl.ExternFuncArgument(define("same", image[x]))], hl.Int(32), 1)
    out[x, y] = a[x, y] + b[x, y] + single[x] + host[x]
    out[x, y] += a[x, y] + b[x, y]
    a.compute_root().reorder_storage(y, x).align_storage(y, 8).bound(x, 0, k + image.width())
    b.compute_root().compute_with(a, y, hl.LoopAlignStrategy.AlignEnd)
    single.compute_root().gpu_single_thread()
    host.compute_root()
    out.specialize(image[0] > k).fuse(x, y, t)
    out.specialize_fail('a "quote"\n')
    out.update().reorder(y, x).rename(x, xo).prefetch(a, y, xo, 2)
    return [out]


def late() -> list[hl.Func]:
    """Is specialized on a value that only the run computes, and then on an argument."""
    mode = hl.Param(hl.Int(32), "mode")
    count = define("count", x + mode)
    count[x] += 1
    out = define("out", count.compute_root()[x])
    out.specialize(count[0] > 1).vectorize(x, 4)
    out.specialize(mode == 1)
    return [out]


def nest() -> list[hl.Func]:
    """Has no schedule. `first` is read through `middle` in one stage of `out`, and `side` directly in both."""
    first, middle, side, twin, out = hl.funcs("first middle side twin out")
    r = hl.RDom([(0, 4)], "r")
    first[x, y] = hl.ImageParam(hl.Int(32), 2, "input")[x, y]
    middle[x, y] = first[x, y] + first[x, y + 1]
    for func in (side, twin):
        func[x, y] = x + y
        func[x, y] += 1
    out[x, y] = middle[x, y] + side[x, y] + twin[x, y]
    out[x, y] += side[x + r.x, y] + twin[x, y]
    return [out]


def operations() -> list[hl.Func]:
    """An output for each operation that is not decoded as itself."""
    a, b = hl.Param(hl.Float(32), "a"), hl.Param(hl.Float(32), "b")
    table = hl.Buffer(np.arange(24, dtype=np.uint8).reshape(4, 6)[::-1, :3], "table")
    return [
        define("differs", a != b),
        define("greater", a > b),
        define("hinted", hl.likely_if_innermost(a * b + a / b)),
        define("printed", hl.print(x, "is x")),
        define("required", hl.require(a < b, x)),
        define("looked_up", table[x, table.dim(1).extent() - 1]),
        define("featured", hl.target_has_feature(hl.TargetFeature.AVX2)),
    ]


def specialized() -> list[hl.Func]:
    """Computes `fast` in a loop that exists only where it is read."""
    mode = hl.Param(hl.Int(32), "mode")
    fast = define("fast", x * 2)
    out = define("out", hl.select(mode == 1, fast[x], x))
    out.specialize(mode == 1).split(x, xo, xi, 4)
    fast.compute_at(out, xo)
    return [out]


def updates() -> list[hl.Func]:
    """An output for each form of update."""
    r = hl.RDom([(0, 4), (0, 4)], "r")
    new = hl.ImageParam(hl.Int(32), 2, "input")[r.x, r.y]
    zero, byte = hl.Expr(0), hl.u8(new)

    def updated(name: str, start: list[hl.Expr], step: Callable[..., hl.Expr | tuple[hl.Expr, ...]]) -> hl.Func:
        func = define(name, *start)
        func[x] = step(*([func[x]] if len(start) == 1 else [func[x][i] for i in range(len(start))]))
        return func

    histogram, chasing, copied, scan = (define(name, zero) for name in ("histogram", "chasing", "copied", "scan"))
    histogram[hl.i32(byte)] += 1
    chasing[hl.clamp(chasing[new], 0, 9)] += 1
    copied[r.x] = new
    scan[r.x] = scan[r.x - 1] + new
    return [
        histogram,
        chasing,
        copied,
        scan,
        updated("total", [zero], lambda old: old + new),
        updated("difference", [zero], lambda old: 3 + (old - new)),
        updated("conditional", [zero], lambda old: hl.select(new > 0, old * new, old)),
        updated("greatest", [zero], lambda old: hl.select(old < new, new, old)),
        updated("capped", [hl.u8(0)], lambda old: hl.u8(hl.min(hl.u16(old) + byte, 255))),
        updated("argmin", [zero, zero], lambda key, at: (hl.min(key, new), hl.select(new < key, r.x, at))),
        updated("crossed", [zero, zero], lambda key, at: (hl.min(key, new), hl.select(new > key, r.x, at))),
        updated("complex", [zero, zero], lambda p, q: (p * new - q * r.x, q * new + r.x * p)),
        updated("horner", [zero], lambda old: old * 2 + new),
        updated("alternating", [zero], lambda old: new - old),
        updated("last", [zero], lambda old: new),
        updated("exact", [hl.f32(0)], lambda old: hl.strict_float(old + new)),
    ]


def wrappers() -> list[hl.Func]:
    """`source` has a wrapper for `left`, a clone for `right`, and a global wrapper that has one in turn."""
    source = define("source", x * x)
    left, right, other = (define(name, source[x] + i) for i, name in enumerate(["left", "right", "other"], 1))
    source.clone_in(right)
    source.in_(left)
    source.in_().in_()
    return [define("out", right[x] + left[x] + other[x])]


if __name__ == "__main__":
    main()
