"""The argument parser and its help texts. It imports only the standard library, so that `--help` is fast."""

import argparse
from collections.abc import Callable

_EXAMPLES = """examples:
  tokenbeam init reviews.csv > reviews.yaml     infer a config from the data
  tokenbeam build reviews.yaml --dry-run        preview a few records
  tokenbeam build reviews.yaml                  build, on all cores
  tokenbeam inspect out/reviews                 show the splits and records

exit status: 0 for success or an up-to-date dataset; 2 for invalid usage or an invalid config; 1 for any other error
"""
_BUILD_EXAMPLES = """Any other option is passed to Beam.

examples:
  tokenbeam build reviews.yaml --set task.max_length=256 --set output.path=out/long
  tokenbeam build reviews.yaml --direct_num_workers=4
  tokenbeam build reviews.yaml --runner=FlinkRunner --flink_master=127.0.0.1:8081
  tokenbeam build reviews.yaml --runner=DataflowRunner --project=P --region=R --temp_location=gs://B/tmp \\
      --sdk_container_image=IMAGE
"""


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tokenbeam",
        description="Sharded text in, TPU-ready TFRecord dataset out.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add_command(
        name: str, summary: str, example: str, *, takes_dataset: bool = True, takes_json: bool = True
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=example if "\n" in example else f"example:\n  tokenbeam {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if takes_dataset:
            subparser.add_argument("dataset", help="a config's output.path, or one version's directory")
        if takes_json:
            subparser.add_argument("--json", action="store_true", help="print the result as JSON on standard output")
        subparser.add_argument("--verbose", action="store_true", help="log details and tracebacks on standard error")
        return subparser

    build = add_command("build", "build a dataset, or bring it up to date", _BUILD_EXAMPLES, takes_dataset=False)
    build.add_argument("config", help="a YAML file")
    build.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a config key")
    build.add_argument("--dry-run", action="store_true", help="show records from a sample, and write nothing")
    build.add_argument("--force", action="store_true", help="build even if up to date, and ignore the token cache")
    build.add_argument("--detach", action="store_true", help="submit the job to the cluster without waiting for it")

    init = add_command(
        "init",
        "infer and print a config for the input files",
        "reviews.csv > reviews.yaml",
        takes_dataset=False,
        takes_json=False,
    )
    init.add_argument("files", nargs="+", metavar="FILE", help="a file, a directory or a glob")
    init.add_argument("--tokenizer", help="a name on the Hugging Face hub, or a directory")

    inspect = add_command("inspect", "show a dataset's splits, features and records", "out/reviews --split dev -n 10")
    inspect.add_argument("--split", help="the split to show records of (default: the first)")
    inspect.add_argument(
        "-n", "--records", type=_make_count_parser(0), default=3, help="the number of records to show (default: 3)"
    )

    add_command("verify", "check every record of a version", "out/reviews")
    add_command("versions", "list a dataset's versions", "out/reviews")

    diff = add_command(
        "diff", "compare two versions", "out/reviews/20270102T170000Z-3fa9c1d2 out/reviews", takes_dataset=False
    )
    diff.add_argument("old", help="a version's directory, or a dataset for its latest version")
    diff.add_argument("new", help="the version to compare with, in the same form")

    rollback = add_command("rollback", "make an earlier version the latest, and pause publishing", "out/reviews")
    action = rollback.add_mutually_exclusive_group()
    action.add_argument(
        "--to", metavar="VERSION", help="the target version's name (default: the one that the latest replaced)"
    )
    action.add_argument("--resume", action="store_true", help="let builds publish again after a rollback")

    prune = add_command("prune", "delete old versions", "out/reviews --keep 7 --dry-run")
    prune.add_argument(
        "--keep", type=_make_count_parser(1), help="the number of versions to keep (default: the config's output.keep)"
    )
    prune.add_argument("--dry-run", action="store_true", help="only list what would be deleted")

    add_command(
        "schema", "print the JSON Schema of a config", "> tokenbeam.schema.json", takes_dataset=False, takes_json=False
    )
    return parser


def _make_count_parser(minimum: int) -> Callable[[str], int]:
    def parse_count(text: str) -> int:
        try:
            if (count := int(text)) >= minimum:
                return count
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected an integer of at least {minimum}, got {text!r}")

    return parse_count
