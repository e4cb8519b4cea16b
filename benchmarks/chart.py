"""Draws docs/speed.svg, for report.py."""

from html import escape

LEFT, WIDTH, ROW = 220, 340, 44
OURS, PEER, INK = "#2a78d6", "#a9adb4", "#222"


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{INK}">{escape(words)}</text>'


def chart(rows, peers):
    """The SVG for the streamed `rows` of speed.py. `peers` has the title of each peer."""
    scale = WIDTH / max(row["us_per_token"][row["fastest_peer"]] for row in rows.values())
    parts = [text(LEFT, 22, "CPU microseconds per streamed token (less is better)")]
    for n, (title, row) in enumerate(rows.items()):
        top, costs = 38 + n * ROW, row["us_per_token"]
        bars = [
            (max(costs["with ids"], costs["text only"]), OURS, "reasoning-parsers"),
            (costs[row["fastest_peer"]], PEER, f"{peers[row['fastest_peer']]}, the fastest peer"),
        ]
        parts.append(text(LEFT - 10, top + 21, title, "end"))
        for y, (cost, colour, name) in zip((top, top + 17), bars, strict=True):
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{cost * scale:.0f}" height="15" rx="2" fill="{colour}"/>')
            parts.append(text(LEFT + cost * scale + 6, y + 12, f"{cost:.2f}  {name}"))
    size = f'width="820" height="{44 + len(rows) * ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
