#!/usr/bin/env python3
"""Turns the output of the simulator's BenchmarkScaling into an SVG plot. See README.md."""

import collections
import math
import re
import sys

from report import STYLE, size_text, text

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 760, 340, 60, 500, 60, 290
COLOURS = ("#2a78b5", "#2f9e63", "#d9730d", "#8a4fbf")
RESULT = re.compile(r"BenchmarkScaling/(\w+)/(\w+)/MiB=(\d+)/ranks=(\d+).*\s([\d.]+) x-bound")

Series = dict[str, dict[int, float]]  # by name and ranks: time over the lower bound


def parse(output: str) -> Series:
    series: Series = collections.defaultdict(dict)
    for method, op, mib, ranks, ratio in RESULT.findall(output):
        how = "every host" if method == "full" else "by symmetry"
        series[f"{op}, {size_text(int(mib) << 20)}, {how}"][int(ranks)] = float(ratio)
    return series


def svg(series: Series) -> str:
    sizes = sorted({ranks for points in series.values() for ranks in points})
    tenths = max(2, math.ceil(10 * max(max(points.values()) for points in series.values()) - 10))

    def x(ranks: int) -> float:
        return LEFT + (RIGHT - LEFT) * sizes.index(ranks) / max(len(sizes) - 1, 1)

    def y(ratio: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (ratio - 1) * 10 / tenths

    heading = "Simulated, not measured: time over the lower bound (lower is better)"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}">',
        f"<title>{heading}</title><style>{STYLE}</style>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
        text(WIDTH / 2, 26, heading, "title"),
        text((LEFT + RIGHT) / 2, BOTTOM + 38, "Ranks, 8 a host"),
        *(text(x(ranks), BOTTOM + 18, f"{ranks:,}", "minor") for ranks in sizes),
    ]
    for tick in (1 + i / 10 for i in range(tenths + 1)):
        lines.append(f'<path d="M{LEFT} {y(tick):.1f}H{RIGHT}" stroke="#e4e7eb"/>')
        lines.append(text(LEFT - 8, y(tick) + 4, f"{tick:.1f}x", "end minor"))
    for i, (name, points) in enumerate(series.items()):
        stroke = f'fill="none" stroke="{COLOURS[i % len(COLOURS)]}" stroke-width="2"'
        path = " ".join(f"{x(ranks):.1f},{y(ratio):.1f}" for ranks, ratio in points.items())
        lines.append(f'<polyline points="{path}" {stroke}/><path d="M{RIGHT + 24} {TOP + 22 * i}h18" {stroke}/>')
        lines.append(text(RIGHT + 48, TOP + 22 * i + 4, name, "start"))
    return "\n".join([*lines, "</svg>\n"])


if __name__ == "__main__":
    if not (found := parse(sys.stdin.read())):
        sys.exit("scaling: the input has no result of BenchmarkScaling")
    sys.stdout.write(svg(found))
