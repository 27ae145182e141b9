"""Rewrites the pipelines that only the tests of ahead-of-time compiling read. Run it as `make data`."""

import sys
from pathlib import Path

import halide as hl

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "tests/data/aot"
x, y = hl.vars("x y")


def mix() -> tuple[hl.Pipeline, list[hl.ImageParam | hl.Param]]:
    """Its inputs are not in alphabetical order, and have every kind of fact that a file loses."""
    over, under = hl.ImageParam(hl.Int(32), 2, "over"), hl.ImageParam(hl.Int(32), 2, "under")
    shift, gain = hl.Param(hl.Int(32), "shift"), hl.Param(hl.Float(32), "gain")
    shift.set_range(-2, 5)
    shift.parameter().set_default_value(hl.Expr(1))
    gain.set_range(0.5, 4.0)
    gain.set_estimate(2.0)
    over.set_host_alignment(32)
    under.dim(0).set_stride(2).set_min(0)
    over.set_estimates([(0, 40), (0, 8)])
    scaled, out = hl.funcs("scaled mixed")
    scaled[x, y] = hl.i32(over[x + shift, y] * gain)
    out[x, y] = scaled[x, y] - under[x, y]
    scaled.compute_at(out, y).store_in(hl.MemoryType.Heap)
    out.parallel(y).set_estimates([(0, 32), (0, 8)])
    return hl.Pipeline(out), [under, shift, over, gain]


def main() -> None:
    sys.path.append(str(ROOT / "tools"))
    import hlpipe_save

    FOLDER.mkdir(exist_ok=True)
    hlpipe_save.save(*mix(), FOLDER / "mix.hlpipe")

    lanes = hl.Func("lanes")
    lanes[()] = hl.target_natural_vector_size(hl.UInt(8))
    hl.serialize_pipeline(hl.Pipeline(lanes), FOLDER / "lanes.hlpipe")

    odd = hl.Func("odd")
    odd[x] = hl.Param(hl.Int(32), 'a */ int b; /* "\\\n#error c') + x
    hl.serialize_pipeline(hl.Pipeline(odd), FOLDER / "odd_name.hlpipe")


if __name__ == "__main__":
    main()
