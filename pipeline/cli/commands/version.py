"""`tokenbeam --version`"""

from argparse import Namespace

from ....transforms.runtime.libraries import get_tokenbeam_version
from ...terminal import print_result


def run(arguments: Namespace) -> int:
    print_result(f"tokenbeam {get_tokenbeam_version()}")
    return 0
