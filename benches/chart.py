"""Draws speed-ups as an SVG bar chart."""

import math
from html import escape

LEFT, SCALE, ROW = 390, 170, 24


def chart(rows: list[tuple[str, float, float]]) -> str:
    """Each row is a title, a speed-up and its target. The axis is logarithmic."""

    def position(ratio: float) -> float:
        return round(LEFT + SCALE * math.log10(2 * ratio), 1)

    def text(x: float, y: float, words: str, anchor: str) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    bottom, right = ROW * (len(rows) + 1.5), position(max(100, *(row[1] for row in rows))) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {right} {bottom + ROW}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(
            right / 2, 18, "Speed as a multiple of MXNet 1.9.1's; a tick marks the target", "middle"
        ),
    ]
    for mark in 1, 3, 10, 30, 100:
        color = "#222" if mark == 1 else "#ddd"
        parts.append(f'<path d="M{position(mark)} {ROW + 4}V{bottom}" stroke="{color}"/>')
        parts.append(text(position(mark), bottom + 16, f"{mark}x", "middle"))
    for index, (title, ratio, target) in enumerate(rows):
        y = ROW * (index + 2)
        parts += [
            text(LEFT - 8, y + 4, title, "end"),
            f'<path d="M{position(1)} {y}H{position(ratio)}" stroke="#4c8fc9" stroke-width="14"/>',
            f'<path d="M{position(target)} {y - 10}v20" stroke="#c2410c" stroke-width="2"/>',
            text(position(max(ratio, target, 1)) + 6, y + 4, f"{ratio:.1f}x", "start"),
        ]
    return "\n".join([*parts, "</svg>\n"])
