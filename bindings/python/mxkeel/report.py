"""`mxkeel memory-report`: a snapshot as one page, with no scripts and nothing to fetch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

from .units import size

_ROWS = 15
_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 900, 290, 76, 24, 884, 262

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5d6878; --rule: #dde2e9;
  --paper: #fff; --use: #2a6fb0; --bad: #c23b2e }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9aa5b4; --rule: #333c48;
  --paper: #161b22; --use: #6cb0f0; --bad: #ff7b6d } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 900px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin-bottom: 0 } h2 { font-size: 1.1rem; margin: 1.8rem 0 .4rem }
.soft, th { color: var(--soft) } h1 + p { margin-top: .2rem }
.failure { border-left: 4px solid var(--bad); padding: .2rem 0 .2rem .9rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25rem .8rem .25rem 0; border-bottom: 1px solid var(--rule) }
th { font-weight: 500 } tr > :first-child { text-align: right; width: 6rem; white-space: nowrap }
svg { width: 100%; font-size: 13px } svg text { fill: var(--soft) } .grid { stroke: var(--rule) }
.use { stroke: var(--use); fill: var(--use); fill-opacity: .18; stroke-linejoin: round }
.limit { stroke: var(--ink); stroke-dasharray: 6 4 }
.request { stroke: var(--bad); stroke-width: 4 } svg .bad { fill: var(--bad) }
"""


def _maker(record: Any) -> str:
    operator, node = record["operator"], record["node"]
    link = {"variable": " ", "gradient": " of "}.get(operator, " in ")
    return f"{operator}{link}{node}" if node else str(operator)


def _table(titles: list[str], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{line('th', titles)}{''.join(line('td', row) for row in rows)}</table>"


def _holders(blocks: list[Any], when: str) -> Iterator[str]:
    def contents(block: Any) -> str:
        return f"{block['dtype']} {tuple(block['shape'])}" if "shape" in block else "scratch"

    if not blocks:
        return
    yield f"<h2>Largest arrays {when}</h2>"
    rows = [
        (
            size(block["bytes"]),
            contents(block),
            _maker(block),
            block["device"],
            f"{block['seconds']:.3f} s",
        )
        for block in blocks[:_ROWS]
    ]
    yield _table(["size", "array", "made by", "device", "at"], rows)
    sizes = defaultdict(list)
    for block in blocks:
        sizes[block["operator"]].append(block["bytes"])
    groups = sorted(sizes.items(), key=lambda group: -sum(group[1]))[:_ROWS]
    yield f"<h2>The {len(blocks):,} largest, by operator</h2>"
    yield _table(
        ["size", "blocks", "made by"], [(size(sum(s)), len(s), name) for name, s in groups]
    )


def _outline(points: list[tuple[float, float]]) -> str:
    """A step line. Each column of pixels keeps its extremes, so no peak is lost."""
    columns = defaultdict(list)
    for x, y in points:
        columns[round(x)].append(y)
    steps = (f"H{x}V{max(ys):.1f}V{min(ys):.1f}V{ys[-1]:.1f}" for x, ys in columns.items())
    return f"M{points[0][0]:.0f} {_BOTTOM}{''.join(steps)}H{_RIGHT}V{_BOTTOM}"


def _chart(events: list[Any], end: float, limit: int | None, failure: Any) -> Iterator[str]:
    start = events[0]["seconds"] if events else 0.0
    before = failure["pool"]["live"] if failure else 0
    wanted = before + failure["request"]["bytes"] if failure else 0
    highest = max(1, limit or 0, before, *(event["live"] for event in events))
    # A request far beyond the limit would flatten everything else.
    highest = max(highest, min(wanted, 1.5 * highest))
    step = 2 ** math.ceil(math.log2(highest / 6))
    highest = math.ceil(highest / step) * step

    def x(seconds: float) -> float:
        return float(_LEFT + (_RIGHT - _LEFT) * max(seconds - start, 0) / max(end - start, 1e-6))

    def y(count: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * min(count / highest, 1)

    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Live memory over time">'
    for level in (step * index for index in range(round(highest / step) + 1)):
        yield f'<path class="grid" d="M{_LEFT} {y(level):.1f}H{_RIGHT}"/>'
        yield f'<text x="{_LEFT - 8}" y="{y(level) + 4:.1f}" text-anchor="end">{size(level)}</text>'
    for fifth, anchor in enumerate(["start", *["middle"] * 4, "end"]):
        time = start + (end - start) * fifth / 5
        place = f'x="{x(time):.0f}" y="{_BOTTOM + 20}" text-anchor="{anchor}"'
        yield f"<text {place}>{time:.3f} s</text>"
    if events:
        points = [(x(event["seconds"]), y(event["live"])) for event in events]
        yield f'<path class="use" d="{_outline(points)}"/>'
    if limit:
        yield f'<path class="limit" d="M{_LEFT} {y(limit):.1f}H{_RIGHT}"/>'
        yield f'<text x="{_LEFT + 4}" y="{y(limit) - 6:.1f}">limit {size(limit)}</text>'
    if failure:
        at, label = x(failure["request"]["seconds"]), size(failure["request"]["bytes"])
        shift, anchor = (-8, "end") if at > _WIDTH / 2 else (8, "start")
        top = min(y(wanted), y(before) - 4)
        yield f'<path class="request" d="M{at:.1f} {y(before):.1f}V{top:.1f}"/>'
        place = f'x="{at + shift:.0f}" y="{y(wanted) - 6:.1f}" text-anchor="{anchor}"'
        yield f'<text class="bad" {place}>failed request: {label}</text>'
    yield "</svg>"


def _sections(snapshot: Any) -> Iterator[str]:
    failure = snapshot["failure"]
    if failure:
        request, pool = failure["request"], failure["pool"]
        limit = f"a limit of {size(pool['limit'])}" if pool["limit"] else "no limit"
        yield (
            f'<p class="failure"><b>Out of memory on {escape(request["device"])}</b> at '
            f"{request['seconds']:.3f} s: {escape(_maker(request))} asked for "
            f"<b>{size(request['bytes'])}</b>, with {size(pool['live'])} live and {limit}.</p>"
        )
    for device, pool in snapshot["pools"].items():
        events = [event for event in snapshot["events"] if event["device"] == device]
        own = failure if failure and failure["request"]["device"] == device else None
        keys = ["live", "cached", "peak", *filter(pool.get, ("recomputed", "moved"))]
        figures = ", ".join(f"{size(pool[key])} {key}" for key in keys)
        yield f'<h2>Live memory on {escape(device)} <span class="soft">({figures})</span></h2>'
        yield from _chart(events, snapshot["seconds"], (own["pool"] if own else pool)["limit"], own)
    if snapshot["forgotten"]:
        yield f'<p class="soft">The first {snapshot["forgotten"]:,} events are no longer kept.</p>'
    if failure:
        yield from _holders(failure["blocks"], "at the failure")
    yield from _holders(snapshot["blocks"], "at the snapshot")


def render(snapshot: Any, name: str) -> str:
    if snapshot["version"] != 1:
        raise ValueError(f"its version is {snapshot['version']}, and only 1 is known")
    body = "\n".join(_sections(snapshot))
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">\n"
        f"<title>Memory report: {escape(name)}</title><style>{_STYLE}</style>\n"
        f'<h1>Memory report</h1><p class="soft">{escape(name)}</p>\n{body}\n</html>\n'
    )
