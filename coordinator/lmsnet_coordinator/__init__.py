"""The fusion center, on the runtime of a node."""
