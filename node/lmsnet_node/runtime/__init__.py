"""Runs a `Member` as a real process, with sockets, keys, the clock and log files.

`process.py` puts the parts together, and `loop.py` drives them. A frame goes from `Links.receive` through
`Wire.decode` to `Member.receive`, and what `Member.poll` returns goes back through `Wire.encode` to `Links.send`.
"""
