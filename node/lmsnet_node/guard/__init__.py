"""The guard against bad readings and bad neighbours. It only refuses, so otherwise the numbers are unchanged.

readings.py     the gate for a node's own readings: which are wild, and which are stuck
sensor_gate.py  what that gate must know of real sensors, with levels.py and markers.py
neighbours.py   the gates on what neighbours send, and who is barred
own_model.py    how well the node's own model does, and whether it is fit to be saved

docs/guard.md gives the rules.
"""
