"""Starts, signals and collects processes, here or over ssh. It knows no algorithm."""
