"""The thing under test, and where it runs. The pipeline starts it, and recovers its states, through `protocol.py`."""
