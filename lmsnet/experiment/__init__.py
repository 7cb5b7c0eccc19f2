"""From an experiment file to one plan per method."""
