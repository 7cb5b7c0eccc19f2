"""What theory predicts. It imports no filter or protocol, so that it is an independent check on them.

prediction.py    decides which theory applies to a plan, and lays out its curves; start here
conditions.py    cuts a run into stretches in which the faults stay the same
covariance.py    the exact recursion of networked LMS, for one such stretch
closed_forms.py  the steady states that have a formula
matrices.py      the graph and the signal as matrices
stability.py     the largest step, and the best one
"""
