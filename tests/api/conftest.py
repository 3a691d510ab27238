"""The fixture that runs a `Check` on either disk."""

import pytest

from chaoskit import Check


@pytest.fixture(params=["real", "fake"])
def run(request):
    return Check.run if request.param == "real" else request.getfixturevalue("fake_disk").run
