"""The pytest scripts that `chaoskit run` runs. They drive a store through each trial, and judge what it recovers.

The engine plans the trials and injects the faults; a script uses only its public interface.

    test_*.py            the scripts that any Target must pass
    store_driver.py      what a script does to a store
    store_under_test.py  what it requires of the store
    matching.py          gives each target the class that holds its requirements
    catalogue.py         what the engine asks before it runs a script
    descriptions.py      what it asks in order to report on one
    targets/             the bundled targets of other makers
    reference/           the reference store, and all that only it promises
"""
