"""Renders the headline throughputs as an SVG bar chart."""

_WIDTH, _LABEL_WIDTH, _MAX_BAR_WIDTH, _LINE_HEIGHT = 760, 230, 430, 26


def render_chart(throughputs: dict[str, dict[str, float]]) -> str:
    """Returns the SVG source for `throughputs`, which maps each workload title to the MB/s of each tool."""
    elements, y = [], 8
    for title, by_tool in throughputs.items():
        y += _LINE_HEIGHT
        elements.append(f'<text x="16" y="{y}" font-weight="bold">{title}, MB of input a second</text>')
        for name, throughput in sorted(by_tool.items(), key=lambda item: -item[1]):
            y += _LINE_HEIGHT
            width, color = (
                _MAX_BAR_WIDTH * throughput / max(by_tool.values()),
                "#1f6feb" if name == "tokenbeam" else "#9aa4b1",
            )
            label = name.replace("`", "").removeprefix("the ")
            elements += [
                f'<text x="{_LABEL_WIDTH}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="{_LABEL_WIDTH + 10}" y="{y - 14}" width="{width:.1f}" height="18" rx="2" fill="{color}"/>',
                f'<text x="{_LABEL_WIDTH + 16 + width:.1f}" y="{y}">{throughput:.3g}</text>',
            ]
        y += 12
    header = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 8}" width="{_WIDTH}" '
    header += 'font-family="sans-serif" font-size="14" fill="#1f2328">\n<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([header, *elements, "</svg>\n"])
