"""python tests/wheel_contents.py WHEEL: it is typed, has one top-level name, and fits glibc 2.28 and any Python 3."""

import sys
from zipfile import ZipFile

names = ZipFile(sys.argv[1]).namelist()
assert "chaoskit/py.typed" in names and "-py3-none-manylinux_2_28_" in sys.argv[1]
assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"chaoskit"}
