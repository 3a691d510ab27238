"""The entry to the pipeline from Python: `Check`, `inject` and the fake disk. Users import them from `chaoskit`."""
