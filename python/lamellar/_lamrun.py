"""The `lamrun` command."""

import sys

from . import _native


def main() -> int:
    return _native.run_lamrun(sys.argv)
