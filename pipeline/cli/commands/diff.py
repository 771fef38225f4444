"""`tokenbeam diff`"""

from argparse import Namespace

from ....dataset import Dataset
from ....dataset.reporting.diff import ChangeTable, compare_manifests
from ....dataset.reporting.formatting import escape_invisible_characters, format_count
from ...terminal import format_table, print_json, print_result

_MAX_ROWS_SHOWN = 20


def run(arguments: Namespace) -> int:
    old, new = Dataset.open(arguments.old), Dataset.open(arguments.new)
    diff = compare_manifests(old.manifest, new.manifest)
    if arguments.json:
        print_json({"old": old.path, "new": new.path, **diff.to_json()})
        return 0
    print_result(f"old: {escape_invisible_characters(old.path)}\nnew: {escape_invisible_characters(new.path)}")
    for change_type, paths in diff.files.items():
        if paths:
            path_lines = "".join(f"\n  {escape_invisible_characters(path)}" for path in paths[:_MAX_ROWS_SHOWN])
            path_lines += _format_omitted_count(len(paths) - _MAX_ROWS_SHOWN)
            print_result(f"\n{format_count(len(paths), 'file')} {change_type}{path_lines}")
    for table in diff.iter_tables(_MAX_ROWS_SHOWN):
        print_result(f"\n{_format_change_table(table)}{_format_omitted_count(table.omitted_count)}")
    print_result(f"\nThe shards {'are the same, byte for byte' if diff.same_shards else 'differ'}.")
    return 0


def _format_change_table(changes: ChangeTable) -> str:
    rows = [
        [f"  {escape_invisible_characters(name)}", *map(escape_invisible_characters, values)]
        for name, *values in changes.rows
    ]
    if any(difference for *_, difference in rows):
        return format_table([[changes.title, "old", "new", ""], *rows])
    return "\n".join([changes.title, *(f"{name}: {old} → {new}" for name, old, new, _ in rows)])


def _format_omitted_count(count: int) -> str:
    return f"\n  and {count:,} more, which --json lists" if count > 0 else ""
