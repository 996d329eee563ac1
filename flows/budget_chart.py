"""Daily spend as a bar chart that a Markdown artifact can hold. It draws only numbers and dates, never users' text."""

from base64 import b64encode
from collections.abc import Mapping
from datetime import date
from decimal import Decimal

from nightschool.formats.budgets import dollars

_WIDTH, _HEIGHT = 720, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 696, 24, 192


def daily_chart(usd_by_day: Mapping[date, Decimal], cap: Decimal) -> str:
    """An image of one bar a day. The cap is drawn once spend is near enough that it does not flatten the bars."""
    peak = max(usd_by_day.values())
    show_cap = 0 < cap <= 4 * peak
    top = (max(peak, cap) if show_cap else peak) or Decimal(1)
    step = (_RIGHT - _LEFT) / len(usd_by_day)

    def y(usd: Decimal) -> float:
        return _BOTTOM - float(usd / top) * (_BOTTOM - _TOP)

    shapes = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>']
    for usd in (Decimal(0), top / 2, top):
        label = dollars(round(usd, max(2, 2 - top.adjusted())))
        shapes += _rule(y(usd), 'stroke="#ddd"'), _text(_LEFT - 8, y(usd) + 4, "end", label)
    for index, (day, usd) in enumerate(usd_by_day.items()):
        x = _LEFT + index * step
        if usd:
            shapes.append(f'<path d="M{x + 2:.1f} {_BOTTOM}V{y(usd):.1f}h{step - 4:.1f}V{_BOTTOM}" fill="#3b6fb6"/>')
        if (len(usd_by_day) - 1 - index) % 7 == 0:
            shapes.append(_text(x + step / 2, _BOTTOM + 18, "middle", f"{day:%m-%d}"))
    if show_cap:
        shapes.append(_rule(y(cap), 'stroke="#c0392b" stroke-dasharray="5 4"'))
        shapes.append(_text(_LEFT + 4, y(cap) - 6, "start", f"daily cap, {dollars(cap)}"))
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'font-family="sans-serif" font-size="12" fill="#333">{"".join(shapes)}</svg>'
    )
    return f"![Spend by day, at most {dollars(peak)}](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})"


def _rule(y: float, style: str) -> str:
    return f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" {style}/>'


def _text(x: float, y: float, anchor: str, label: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{label}</text>'
