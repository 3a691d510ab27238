"""`chaoskit trace` lists a program's operations."""

import re


def test_trace_shows_the_points(user):
    user.write("f.txt", "b\na\n")
    done = user("trace", "--copy", "f.txt", "--", "sort", "-o", "f.txt", "f.txt")
    assert re.search(r"2 +write +f.txt 4 bytes at 0 +write:f.txt#1\n", done.out)
