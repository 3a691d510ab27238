"""What outlasts one sweep: chaoskit.toml, the store of runs, shards, nights, gates and the sign-off."""
