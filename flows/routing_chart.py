"""Each agent's success against its cost, as an image that a Markdown artifact can hold."""

from base64 import b64encode
from collections.abc import Sequence
from html import escape

from nightschool.formats.text import printable

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 560, 16, 256


def success_against_cost(agents: Sequence[tuple[str, float, float]]) -> str:
    dearest = max(cost for _, _, cost in agents) or 1.0
    shapes = ['<rect width="720" height="300" fill="#fff"/>']
    for share in (0, 0.5, 1):
        x, y = _LEFT + share * (_RIGHT - _LEFT), _BOTTOM - share * (_BOTTOM - _TOP)
        shapes += [
            f'<path d="M{_LEFT} {y}H{_RIGHT}M{x} {_TOP}V{_BOTTOM}" stroke="#ddd"/>',
            f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{share:.0%}</text>',
            f'<text x="{x}" y="{_BOTTOM + 18}" text-anchor="middle">${share * dearest:.3g}</text>',
        ]
    shapes.append(f'<text x="{_LEFT}" y="294">Success (up) against the mean cost of an attempt (right)</text>')
    labelled: list[tuple[float, float]] = []
    for name, success, cost in sorted(agents, key=lambda agent: -agent[1]):
        x, y = _LEFT + cost / dearest * (_RIGHT - _LEFT), _BOTTOM - success * (_BOTTOM - _TOP)
        shapes.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="#3b6fb6"/>')
        if all(abs(x - other_x) > 140 or abs(y - other_y) > 12 for other_x, other_y in labelled):
            labelled.append((x, y))
            shapes.append(f'<text x="{x + 7:.1f}" y="{y + 4:.1f}">{escape(printable(name)[:24])}</text>')
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="720" height="300" viewBox="0 0 720 300" '
        f'font-family="sans-serif" font-size="12" fill="#333">{"".join(shapes)}</svg>'
    )
    return f"![Success against cost](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})"
