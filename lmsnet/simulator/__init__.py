"""The second driver of the protocols: a network in virtual time."""
