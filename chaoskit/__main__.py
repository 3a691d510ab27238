"""Makes `python -m chaoskit` the same as the `chaoskit` command."""

import sys

from chaoskit.cli.main import main

sys.exit(main())
