"""The reference store as a target of `chaoskit run`, and all that only it promises.

    target.py, mutants.py  the store, and its variants with one mistake each
    under_test.py          its further promises, which generations.py, degraded.py and locks.py judge
    on_disk.py             reads its directory without using its code
    reopening.py           recovers the store and exits
    test_*.py              the scenarios of its own protocol
    catalogue.py           its entries in the catalogue

This file imports nothing, because a mutant's daemon loads it at every start.
"""
