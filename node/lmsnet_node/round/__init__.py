"""The machinery that plays a protocol's round: its filter, its links, and what it sends and receives."""
