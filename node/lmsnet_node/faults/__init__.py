"""Scripted faults: what each kind is, and what it does to readings and to links."""
