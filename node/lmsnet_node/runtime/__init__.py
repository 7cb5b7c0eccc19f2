"""Runs a state machine as a real process: sockets, keys, the clock and the log files."""
