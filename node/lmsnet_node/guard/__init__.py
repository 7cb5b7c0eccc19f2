"""The guard against bad readings and bad neighbours. It only refuses, so otherwise the numbers are unchanged.

readings.py     the gate for a node's own readings: which are wild, and which are stuck
sensor_gate.py  what that gate must know of real sensors, with levels.py and markers.py
bars.py         who is barred and why, which every gate keeps alike
weights.py      the gate for weight vectors, with record.py for how well the node itself does
moments.py      the gate for the sums of moment-rls
rows.py         a round's rows, by which estimates are measured
votes.py        whether a filter's steps overshoot
vetting.py      whether a model is fit to be saved
"""
