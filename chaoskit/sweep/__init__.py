"""The pipeline. pipeline.py is its one trial loop, and each stage has a file.

    record -> calibrate -> plan -> execute -> verify -> search -> judge -> explain -> verdict

check.py puts these stages together for a System. chaoskit/targets/runner.py does so for the case scripts.
"""
