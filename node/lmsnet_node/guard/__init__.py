"""The guard against neighbours. It only refuses, so while it refuses nothing the numbers are the plain recursion's.

    bars.py      who is barred and why, which every gate keeps alike
    weights.py   the gate for weight vectors, with record.py for how well the node itself does
    moments.py   the gate for the sums of moment-rls
    rows.py      a round's rows, by which estimates are measured
    votes.py     whether a filter's steps overshoot
    vetting.py   whether a model is fit to be saved

The gate for a node's own readings is in sources/gate.py.
"""
