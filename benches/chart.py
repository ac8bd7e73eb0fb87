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


def line_chart(lines: dict[str, list[tuple[float, float]]]) -> str:
    """Each line has the time of a step, as a multiple, at some shares of its memory."""
    colours = ["#2a6fb0", "#c23b2e", "#2e8b57", "#b8860b", "#7b52ab"]
    finite = {name: [p for p in points if p[1] < float("inf")] for name, points in lines.items()}
    quarters = int(4 * max(ratio for points in finite.values() for _, ratio in points)) + 1

    def x(share: float) -> float:
        return round(60 + 480 * share, 1)

    def y(ratio: float) -> float:
        return round(260 - 240 * (4 * ratio - 3) / (quarters - 3), 1)

    parts = ['<rect width="700" height="310" fill="#fff"/>']
    for ratio in (quarter / 4 for quarter in range(3, quarters + 1)):
        parts.append(f'<path d="M{x(0)} {y(ratio)}H{x(1)}" stroke="#dde2e9"/>')
        parts.append(f'<text x="52" y="{y(ratio) + 4}" text-anchor="end">{ratio}x</text>')
    for share in 0, 0.2, 0.4, 0.6, 0.8, 1:
        parts.append(f'<text x="{x(share)}" y="278" text-anchor="middle">{share:.0%}</text>')
    title = "limit, as a share of the memory that the step would add"
    parts.append(f'<text x="300" y="300" text-anchor="middle">{title}</text>')
    for row, ((name, points), colour) in enumerate(zip(finite.items(), colours, strict=False)):
        corners = " ".join(f"{x(share)},{y(ratio)}" for share, ratio in points)
        parts.append(
            f'<polyline points="{corners}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        parts.append(f'<text x="560" y="{30 + 20 * row}" fill="{colour}">{name}</text>')
    style = 'font-family="sans-serif" font-size="13" fill="#1c2430"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 310" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])
