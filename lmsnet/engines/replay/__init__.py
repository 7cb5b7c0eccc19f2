"""Runs a real run again, giving each node exactly the messages that its log says it heard."""
