"""The machinery that plays a protocol's round. It knows no clock and no schedule, so every driver uses it.

    runner.py         `RoundRunner`, which runs the protocol from one exchange to the next
    send.py           `Sender`: from the protocol's `Share` to payloads, and their cost
    payload.py        `Payload`, the numbers of one message, and `Arrivals`, those of all links side by side
    receive.py        `Receiver`: from payloads, through the links' faults and the guard, to the protocol's `Heard`
    learner.py        the node's filter, with its state
    neighbourhood.py  the node's links, and what is known about their ends
    checks.py         the checks on what a protocol shares

A runner serves a single node, or in the simulator a *group* of nodes that have equally many links. Arrays are
(..., any), where `...` is empty on a sensor, and otherwise one axis of *lanes*: the trials of all the runner's nodes.
"""
