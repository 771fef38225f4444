"""`tokenbeam init`"""

import sys
from argparse import Namespace

from ...inference import generate_config


def run(arguments: Namespace) -> int:
    sys.stdout.buffer.write(generate_config(arguments.files, arguments.tokenizer).encode())
    sys.stdout.flush()
    return 0
