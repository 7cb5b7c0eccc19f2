"""The simulators: they drive the protocols' own code with no sockets."""
