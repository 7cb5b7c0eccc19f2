"""A node's samples come from a synthetic signal or a recording. The source for a live sensor is in live/."""
