"""`tokenbeam schema`"""

from argparse import Namespace

from ...config.schema import generate_json_schema
from ...terminal import print_json


def run(arguments: Namespace) -> int:
    print_json(generate_json_schema())
    return 0
