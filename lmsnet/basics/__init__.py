"""Wording and validation, which every other layer may use."""
