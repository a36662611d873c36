"""A line plot as SVG, for the manual."""

import math
from html import escape
from typing import Mapping, Sequence

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]
LEFT, TOP, WIDTH, HEIGHT = 60, 40, 600, 260


def ticks(most: float) -> list[float]:
    """From 0 in round steps, to the first at or past `most`."""
    unit = 10.0 ** math.floor(math.log10(most / 7))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= most / 7)
    return [step * index for index in range(math.ceil(most / step) + 1)]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "black") -> str:
    return (f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">'
            f"{escape(words)}</text>")


def line_plot(title: str, x_label: str, y_label: str,
              lines: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    xs, ys = (ticks(max(point[axis] for line in lines.values() for point in line))
              for axis in (0, 1))

    def place(x: float, y: float) -> tuple[float, float]:
        return LEFT + WIDTH * x / xs[-1], TOP + HEIGHT * (1 - y / ys[-1])

    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH + 2 * LEFT}" '
             f'height="{HEIGHT + 2 * TOP + 10}" font-family="sans-serif" font-size="13">',
             '<rect width="100%" height="100%" fill="white"/>',
             text(LEFT + WIDTH / 2, TOP / 2, title), text(LEFT - 8, TOP - 16, y_label, "end"),
             text(LEFT + WIDTH / 2, TOP + HEIGHT + 40, x_label)]
    parts += [text(place(x, 0)[0], TOP + HEIGHT + 20, f"{x:g}") for x in xs]
    for y in ys:
        parts += [f'<path d="M{LEFT} {place(0, y)[1]:.0f}h{WIDTH}" stroke="#ddd"/>',
                  text(LEFT - 8, place(0, y)[1] + 4, f"{y:g}", "end")]
    for index, (name, line) in enumerate(lines.items()):
        colour = COLOURS[index % len(COLOURS)]
        points = " ".join("{:.0f},{:.0f}".format(*place(*point)) for point in line)
        parts += [f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>',
                  text(LEFT + WIDTH + 12, TOP + 20 * (index + 1), name, "start", colour)]
    return "\n".join([*parts, "</svg>\n"])
