"""These tests make hundreds of trials of the reference store, which is twice as fast where its syncs cost nothing."""

import pytest


@pytest.fixture
def user(user):
    """Without $TMPDIR, `run` keeps the store's small directories in memory, as it does for most users."""
    del user.env["TMPDIR"]
    return user
