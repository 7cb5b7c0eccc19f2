"""lmsnet beside its peers, measured in one run. Use scripts/bench."""
