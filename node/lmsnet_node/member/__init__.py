"""A node or the coordinator as a state machine: messages, samples and the time go in; messages and events come out.

    member.py        what a driver sees
    membership.py    who is there
    lockstep.py      when an exchange is over, on a graph
    free_running.py  the same if nobody waits, with mailbox.py
    token.py         the same on a ring, with successor.py
    delay_line.py    scripted delays
    joining.py       how a member on a graph begins
    rounds.py        what all schedules share, with timetable.py and waits.py
    position.py      the phases, and where in the run the member stands

It touches no socket, file, clock or global random state, so that sockets and virtual time run the very same code.
"""
