"""The pytest scripts that `chaoskit run` runs. They drive a store through each trial, and judge what it recovers.

The engine plans the trials and injects the faults; a script uses only its public interface.

    test_*.py            the scripts that any Target must pass
    store_driver.py      what a script does to a store
    writer.py            its writes, and the ledger of them
    store_under_test.py  what a script requires of the store
    matching.py          gives each target the class that holds its requirements
    catalogue.py         what the engine asks before it runs a script
    descriptions.py      what the engine asks in order to report on a trial
    access.py            starts and reaches the store for the engine's rounds of exploration
    probing.py           tries whether a target can take overwrites and odd values
    installing.py        says how to install a missing program
    servers.py           starts a target's server, and connects to it
    connections.py       turns every failure of a target into the one exception Refused
    hosting.py           makes a server of a target that is a library
    restarting.py        recovers a store and exits, so that a second fault can strike that
    load.py, figures.py  the clients and the statistics of the load gates
    targets/             the bundled targets for third-party stores
    reference/           the reference store, and all that only it promises
"""
