"""Measured figures, as a table and as a chart."""

import json
import re
from dataclasses import asdict, dataclass, field
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


@dataclass
class Figure:
    """With `peers`, the target is how many times better lobes is to be; without, it is a bound on `ours`."""

    work: str
    unit: str
    ours: float
    peers: dict[str, float] = field(default_factory=dict)
    target: float | None = None
    more_is_better: bool = False

    @property
    def best_peer(self) -> str:
        return (max if self.more_is_better else min)(self.peers, key=self.peers.get)

    @property
    def ratio(self) -> float:
        ratio = self.ours / self.peers[self.best_peer]
        return ratio if self.more_is_better else 1 / ratio

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        if self.peers:
            return f"{self.target:g}x, {'met' if self.ratio >= self.target else '**missed**'}"
        met = self.ours >= self.target if self.more_is_better else self.ours <= self.target
        return f"{'≥' if self.more_is_better else '≤'} {self.target:g}, {'met' if met else '**missed**'}"


def emit(figures):
    print(json.dumps([asdict(figure) for figure in figures]))


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(figures):
    peers = list(dict.fromkeys(name for figure in figures for name in figure.peers))
    rows = [["Work", "Unit", "lobes", *peers, *(["Lead"] if peers else []), "Target"]]
    rows.append(["---", "---", *["---:"] * (len(rows[0]) - 3), "---"])
    for figure in figures:
        theirs = [number(figure.peers[name]) if name in figure.peers else "" for name in peers]
        lead = [f"{figure.ratio:.1f}x" if figure.peers else ""] if peers else []
        rows.append([figure.work, figure.unit, number(figure.ours), *theirs, *lead, figure.verdict])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def publish(section, figures):
    """Replace the section's table in the page, and draw the chart from all the page's tables."""
    page = DOCS / "performance.md"
    text, start, end = page.read_text(), f"<!-- {section} -->", f"<!-- /{section} -->"
    text = f"{text[: text.index(start)]}{start}\n{table(figures)}\n{text[text.index(end) :]}"
    page.write_text(text)
    rows = re.findall(r"^\| (.*?) \|.* ([\d.]+)x \| ([\d.]+)x, (\S+) \|$", text, re.MULTILINE)
    if leads := [(work, float(lead), float(target), verdict == "met") for work, lead, target, verdict in rows]:
        (DOCS / "performance.svg").write_text(chart(leads))


def chart(leads):
    left, width, step, top = 400, 330, 24, 44
    scale = width / max(max(lead, target) for _, lead, target, _ in leads)
    bottom = top + step * len(leads)
    shapes = [
        f'<rect width="800" height="{bottom + 12}" fill="#fff"/>',
        '<text x="12" y="24" font-weight="600">Times better than the best peer (dashed: level; tick: target)</text>',
    ]
    for row, (work, lead, target, met) in enumerate(leads):
        y, bar, tick = top + row * step, lead * scale, left + target * scale
        colour = "#2f6f5e" if met else "#c2622d"
        shapes += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(work.replace("`", ""))}</text>',
            f'<rect x="{left}" y="{y}" width="{bar:.1f}" height="17" rx="2" fill="{colour}"/>',
            f'<path d="M{tick:.1f} {y - 2}v21" stroke="#111" stroke-width="2"/>',
            f'<text x="{max(left + bar, tick) + 6:.1f}" y="{y + 13}">{lead:.1f}x</text>',
        ]
    shapes.append(f'<path d="M{left + scale:.1f} {top - 6}V{bottom}" stroke="#999" stroke-dasharray="3"/>')
    frame = f'viewBox="0 0 800 {bottom + 12}" font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>'
    return "\n".join([head, *shapes, "</svg>\n"])
