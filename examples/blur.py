"""Defines a Gaussian blur of an 8-bit picture in Halide, and saves it as blur.hlpipe."""

import halide as hl

TAPS = {-3: 1, -2: 6, -1: 15, 0: 20, 1: 15, 2: 6, 3: 1}

image = hl.ImageParam(hl.UInt(8), 3, "input")
x, y, c, yo, yi = hl.vars("x y c yo yi")
rows, blur = hl.funcs("rows blur")

edge = hl.BoundaryConditions.repeat_edge(image)
rows[x, y, c] = sum(weight * hl.u16(edge[x, y + d, c]) for d, weight in TAPS.items())
blur[x, y, c] = hl.u8((sum(weight * hl.u32(rows[x + d, y, c]) for d, weight in TAPS.items()) + 2048) >> 12)

blur.split(y, yo, yi, 32, hl.TailStrategy.GuardWithIf).parallel(yo)
blur.vectorize(x, 32, hl.TailStrategy.GuardWithIf)
rows.compute_at(blur, yi).vectorize(x, 32)

hl.serialize_pipeline(hl.Pipeline(blur), "blur.hlpipe")
