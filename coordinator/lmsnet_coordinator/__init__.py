"""The fusion center. It is a member like any node, with a protocol of its own and no sensor.

    fusion.py     its round: it takes every sensor's samples, and returns one estimate
    step_gate.py  its guard, which bars a sensor whose samples make the steps overshoot
    build.py      builds any member of a network, the coordinator included

The sensors' side of the protocol is in lmsnet_node/protocols/center.py.
"""
