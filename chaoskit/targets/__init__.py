"""What only `chaoskit run` needs: it loads a target, and has pytest run the case scripts as the pipeline's trials.

Start reading at `runner.py`, which plans the trials. `worker.py` is its counterpart inside pytest, and `case.py` is
what a script sees.
"""
