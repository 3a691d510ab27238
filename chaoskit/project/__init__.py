"""All that surrounds a sweep: the requests that go into the pipeline, and what is done with its reports.

Before the pipeline come chaoskit.toml and the options. After it come the recorded runs, the merging of shards, the
nightly trends, the gates and the sign-off.
"""
