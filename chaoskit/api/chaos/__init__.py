"""`pytest --chaos`, which crash-tests a test that knows nothing of chaoskit.

hooks.py records the test, while statements.py follows its code. scaffolding.py sets apart what the test itself has done
to its files, and judging.py hands the rest to the pipeline. summary.py prints what came of all the tests.
"""
