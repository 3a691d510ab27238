"""The pipeline. A sweep is all the trials of one request. pipeline.py is its one trial loop, and each stage has a file.

    once:         record -> verify -> calibrate -> plan
    each trial:   execute -> judge -> explain -> verdict     for a fault that is really injected
                  search -> judge -> explain -> verdict      for a power loss, which is simulated

A runner puts the stages together. That is check.py for a System, and chaoskit/targets/runner.py for the case scripts.
"""
