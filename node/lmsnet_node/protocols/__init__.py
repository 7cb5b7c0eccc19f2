"""Protocols as state machines: messages, samples and the time go in; messages and events come out.

They touch no socket, file, clock or global random state, so that the ZeroMQ agent and the
virtual-time network run the very same code.
"""
