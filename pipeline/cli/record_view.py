"""Prints decoded records. Marked tokens are bracketed as well as coloured, so that marks survive a pipe."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from ...dataset.reporting.formatting import escape_invisible_characters, format_count, shorten_text
from ...dataset.reporting.record_rendering import MARK_DESCRIPTIONS, RecordLine, RenderedRecord, TokenRun

_STYLES = {
    "special": "magenta",
    "unknown": "bold red",
    "loss": "green",
    "answer": "bold green",
    "masked": "yellow",
    "tag": "cyan",
}
_MIN_TEXT_WIDTH = 20


def print_records(title: str, records: list[RenderedRecord]) -> None:
    console = Console(soft_wrap=True)
    for record_index, record in enumerate(records):
        values = "".join(
            f"  {escape_invisible_characters(name)}: {escape_invisible_characters(value)}"
            for name, value in record.values.items()
        )
        console.print(Text.assemble("\n", (f"{title} {record_index}", "bold"), values))
        name_width = max((len(line.name) for line in record.lines), default=0) + 4
        for line in record.lines:
            for index, row in enumerate(
                _style_line(line).wrap(console, max(console.width - name_width, _MIN_TEXT_WIDTH))
            ):
                row.rstrip()
                console.print(Text.assemble((("" if index else f"  {line.name}").ljust(name_width), "dim"), row))
    for mark in sorted({mark for record in records for mark in record.marks}):
        console.print(Text(f"\n⟦ ⟧ {MARK_DESCRIPTIONS[mark]}", "dim"))


def _style_line(line: RecordLine) -> Text:
    text = Text.assemble(*(part for run in line.runs for part in _style_token_run(run)))
    text.remove_suffix("\n")
    if line.padding:
        text.append(f" ‹{line.padding:,} padding›", "dim")
    return text


def _style_token_run(run: TokenRun) -> Iterator[tuple[str, str]]:
    """Yield a (text, style) pair for each part of `run`."""
    if run.skipped_count:
        yield f" ‹{format_count(run.skipped_count, 'token')} not shown›", "dim"
    style = _STYLES.get(run.mark, "")
    for index, token in enumerate(run.tokens):
        yield token.space + "⟦" * bool(run.mark and not index), style
        yield "↵\n".join(map(escape_invisible_characters, token.text.split("\n"))), _STYLES.get(token.kind, style)
    if run.mark:
        yield f"→{escape_invisible_characters(shorten_text(run.note))}⟧" if run.note else "⟧", style
