"""A member that no launcher has started, as `node start` and `Node` run it.

`options.py` holds what the user has asked for, `plan.py` makes a plan of that, and `node.py` runs it.
"""
