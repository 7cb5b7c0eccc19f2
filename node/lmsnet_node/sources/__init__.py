"""Where a node's samples come from: a synthetic signal, a recording or live lines."""
