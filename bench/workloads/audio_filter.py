"""A 32-tap FIR filter and then a biquad, each with its own coefficients, on 64 interleaved channels of 16-bit audio."""

import halide as hl
import numpy as np

from common import Case, ROUND_UP, Schedule, Size, c
from common import image_param, pipeline, require_dense

CHANNELS, TAPS = 64, 32
LARGE = 48_000  # frames


def build(schedule: Schedule) -> hl.Pipeline:
    audio = image_param(hl.Int(16), "input", [CHANNELS, LARGE])
    taps = image_param(hl.Float(32), "taps", [CHANNELS, TAPS])
    biquad = image_param(hl.Float(32), "biquad", [CHANNELS, 5])
    t, to, ti, co, ci, block = hl.vars("t to ti co ci block")
    frames = audio.dim(1).extent()
    signal, fir, forward, iir, out = hl.funcs("signal fir forward iir out")

    silent_outside = hl.BoundaryConditions.constant_exterior(audio, 0, [(0, CHANNELS), (0, frames)])
    signal[c, t] = hl.f32(silent_outside[c, t])
    k = hl.RDom([(0, TAPS)], "k")
    fir[c, t] = 0.0
    fir[c, t] += taps[c, k.x] * signal[c, t - k.x]

    b0, b1, b2, a1, a2 = (biquad[c, i] for i in range(5))
    forward[c, t] = b0 * fir[c, t] + b1 * fir[c, t - 1] + b2 * fir[c, t - 2]
    r = hl.RDom([(0, frames)], "r")
    iir[c, t] = hl.undef(hl.Float(32))
    iir[c, -2] = 0.0
    iir[c, -1] = 0.0
    iir[c, r.x] = forward[c, r.x] - a2 * iir[c, r.x - 2] - a1 * iir[c, r.x - 1]
    out[c, t] = hl.i16_sat(hl.round(iir[c, t]))

    out.output_buffer().dim(0).set_bounds(0, CHANNELS).dim(1).set_stride(CHANNELS)
    if schedule == "cpu":
        # 32 channels are a cache line of output, and four independent vectors for the recurrence.
        out.split(c, co, ci, 32).reorder(ci, t, co).vectorize(ci, 16).unroll(ci).parallel(co)
        iir.compute_at(out, co)
        for stage in (iir.update(0), iir.update(1)):
            stage.vectorize(c, 8)
        run, frame = hl.RVar("run"), hl.RVar("frame")
        iir.update(2).split(r.x, run, frame, 126).reorder(c, frame, run).vectorize(c, 8).unroll(c)
        signal.compute_at(iir, run).hoist_storage(out, co).vectorize(c, 8).unroll(c)
        # Eight frames of eight channels are accumulated in registers.
        stored = fir.in_().compute_at(iir, run).hoist_storage(out, co)
        stored.tile(c, t, co, to, ci, ti, 8, 8, ROUND_UP).vectorize(ci).unroll(ti)
        fir.compute_at(stored, co).vectorize(c).unroll(t)
        fir.update().reorder(c, t, k.x).vectorize(c).unroll(t)
    elif schedule == "gpu":
        for f in (fir.in_().compute_root(), out):
            f.gpu_tile(c, t, co, block, ci, ti, 32, 8)
        iir.compute_root()
        for stage in map(iir.update, range(3)):
            stage.gpu_tile(c, co, ci, 32)

    p = pipeline(out, [CHANNELS, LARGE])
    require_dense(p, audio, [CHANNELS])
    return p


def case(size: Size) -> Case:
    frames = {"tiny": 150, "small": 1024, "large": LARGE}[size]
    rng = np.random.default_rng(25)
    tone = np.sin(np.arange(frames)[:, None] * rng.uniform(0.01, 0.4, CHANNELS))
    audio = 9000 * tone + 1500 * rng.standard_normal((frames, CHANNELS))
    cutoff, k = rng.uniform(0.2, 0.6, CHANNELS), np.arange(TAPS)[:, None] - (TAPS - 1) / 2
    taps = cutoff * np.sinc(cutoff * k) * np.hamming(TAPS)[:, None]
    # A notch: zeros on the unit circle, and poles just inside it.
    cos, one = np.cos(rng.uniform(0.5, 2.5, CHANNELS)), np.ones(CHANNELS)
    biquad = np.stack([one, -2 * cos, one, -1.8 * cos, 0.81 * one])
    inputs = {"input": audio.astype(np.int16), "taps": taps.astype(np.float32), "biquad": biquad.astype(np.float32)}
    return Case(inputs, [CHANNELS, frames], tolerance=1)
