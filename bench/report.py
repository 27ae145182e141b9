"""Turn the times that `peer bench --json` saved into a Markdown table and a plot.

    peer python bench/report.py TIMES.json PLOT.svg

The cases lie beside TIMES.json.

The floor of a large case is the time to copy as many bytes as its inputs and outputs hold, on all cores.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from html import escape
from math import log2
from pathlib import Path
from statistics import geometric_mean

import numpy as np

Times = dict[str, dict[str, list[float]]]
SIZES = ("large", "small")
# Written to widen the kinds of computation, and reported apart.
FURTHER = {"audio_filter", "depthwise_conv", "fft", "median", "morphology", "rotate", "summed_area", "wave_3d"}
FURTHER |= {"block_match", "colour_lut", "n_body", "softmax", "tone_map", "block_dct"}


def ratio(times: Times, case: str, key: str) -> float:
    halide, hlpipe = times[case][key]
    return halide / hlpipe


def rounded(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def copy_seconds(moved: int) -> float:
    """The least time to read half of these bytes and write the other half."""
    threads = os.cpu_count() or 1
    source = np.ones((threads, moved // 2 // threads), np.uint8)
    target = np.zeros_like(source)
    best = float("inf")
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(20):
            start = time.perf_counter()
            list(pool.map(np.copyto, target, source))
            best = min(best, time.perf_counter() - start)
    return best


def table(times: Times, names: list[str], cases: Path) -> None:
    print("| Workload | Compile, ms | Ratio | Large run, ms | Ratio | Floor, ms | Small run, µs | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    columns = [("large", "compile_s", 1e3), ("large", "run_s", 1e3), ("small", "run_s", 1e6)]
    for name in names:
        cells = []
        for size, key, unit in columns:
            case = f"{name}.cpu.{size}"
            cells += [rounded(times[case][key][1] * unit), f"{ratio(times, case, key):.2f}x"]
        moved = sum(file.stat().st_size for file in (cases / f"{name}.cpu.large").rglob("*.npy"))
        cells.insert(4, f"{copy_seconds(moved) * 1e3:.2g}")
        print(f"| `{name}` | {' | '.join(cells)} |")
    means = [geometric_mean(ratio(times, f"{name}.cpu.{size}", key) for name in names) for size, key, _ in columns]
    print("| **Geometric mean** | | **{:.2f}x** | | **{:.2f}x** | | | **{:.2f}x** |".format(*means))


def plot(times: Times, names: list[str]) -> str:
    """Bars of the run ratios on a logarithmic axis, from where the two compilers are level."""
    left, level, octave, row = 130, 250, 150, 20
    height = row * len(names) + 70
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for factor in (0.75, 1, 1.5, 2, 3, 4):
        x = level + octave * log2(factor)
        parts.append(f'<path d="M{x:.0f} 34V{height - 30}" stroke="{"#444" if factor == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x:.0f}" y="{height - 14}" text-anchor="middle">{factor}x</text>')
    for column, (size, colour) in enumerate(zip(SIZES, ("#1f5fa8", "#e69f00"), strict=True)):
        parts.append(f'<text x="{490 + 50 * column}" y="20" fill="{colour}">{size}</text>')
        for index, name in enumerate(names):
            width = octave * log2(ratio(times, f"{name}.cpu.{size}", "run_s"))
            x, y = level + min(width, 0), 38 + row * index + 8 * column
            parts.append(f'<rect x="{x:.0f}" y="{y}" width="{abs(width):.0f}" height="7" fill="{colour}"/>')
    for index, name in enumerate(names):
        parts.append(f'<text x="{left}" y="{50 + row * index}" text-anchor="end">{escape(name)}</text>')
    parts.append('<text x="20" y="20">Run time of Halide 21 over that of hlpipe</text>')
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{height}" {font}>'
    return "\n".join([head, *parts, "</svg>\n"])


def main() -> None:
    file, picture = map(Path, sys.argv[1:])
    times: Times = json.loads(file.read_text())
    names = sorted({case.split(".")[0] for case in times})
    held_out = [name for name in names if (Path(__file__).parent / f"held_out/{name}.py").exists()]
    further = [name for name in names if name in FURTHER]
    groups = {
        "Main workloads": [name for name in names if name not in held_out + further],
        "Further workloads": further,
        "Held out from tuning": held_out,
    }
    for title, group in groups.items():
        print(f"## {title}\n")
        table(times, group, file.parent)
        print()
    picture.write_text(plot(times, [name for group in groups.values() for name in group]))


if __name__ == "__main__":
    main()
