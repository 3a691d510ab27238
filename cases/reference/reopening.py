"""Recovers the reference store and closes it again, so that --depth 2 can strike that with a second fault.

python -m chaoskit.cases.reference.reopening MUTANT DIRECTORY
"""

import sys
from collections.abc import Sequence

from .mutants import store_class


def main(words: Sequence[str]) -> int:
    mutant, directory = words
    store_class(mutant)(directory).close()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
