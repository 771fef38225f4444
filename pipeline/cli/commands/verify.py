"""`tokenbeam verify`"""

from argparse import Namespace

from ....dataset import Dataset
from ....dataset.verify import verify_version
from ...terminal import print_json, print_message


def run(arguments: Namespace) -> int:
    dataset = Dataset.open(arguments.dataset)
    problems = verify_version(dataset)
    record_count = sum(split.records for split in dataset.manifest.splits.values())
    if problems:
        print_message("\n  ".join([f"{dataset.path} is corrupt:", *problems]))
        print_message("Restore it from a copy; or run `tokenbeam build CONFIG --force` or `tokenbeam rollback`.")
    else:
        print_message(f"{dataset.path} is valid: {record_count:,} records.")
    if arguments.json:
        print_json({"status": "damaged" if problems else "sound", "path": dataset.path, "problems": problems})
    return 1 if problems else 0
