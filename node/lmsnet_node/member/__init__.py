"""A node or the coordinator as a state machine: messages, samples and the time go in; messages and events come out.

It touches no socket, file, clock or global random state, so that sockets and virtual time run the very same code.

    member.py        `Member`, which is all that a driver calls
    events.py        what comes out of it: a `Poll`, and the events in that
    messages.py      the kinds of message beside `Payload`
    position.py      the phases, and where in the run the member stands
    membership.py    who is there: greetings, heartbeats and time-outs
    handshake.py     what two members must agree on
    schedule.py      what all schedules share; a schedule decides when an exchange is over
    lockstep.py      the schedule that waits for every live neighbour
    asynchronous.py  the schedules that wait for nobody
    ring.py          the schedule in which a token goes round a ring
    joining.py       how a member on a graph begins, under either of the first two
    sharing.py       the exchange of readings between live nodes
    pacing.py        when each round is due, and how long a scripted delay holds a message back

A *round* has one or more *exchanges*, in each of which a member sends a payload to its neighbours and takes theirs.
A *step* numbers the exchanges of the whole run: round * stride + exchange. A *boot* is one life of a member's process.
A *driver* is the loop that feeds a member, from sockets or in virtual time. In a *review*, the membership judges who
has fallen silent, and sends heartbeats. Their *notes* are numbers whose meaning the schedule or the protocol decides.

In lock-step, a neighbour's payload takes this path to the protocol:

1. `Member.receive` shows it to `Membership.on_payload`, which drops it unless it is from a known boot of a peer.
2. `LockStep.on_payload` puts it in that peer's inbox, and stops waiting for that peer.
3. The driver calls `Member.poll`, which calls `LockStep.work`. If nobody is awaited any longer, that collects this
   step's payloads from the inboxes and hands them to `RoundRunner.receive`, in round/runner.py.
4. `Receiver.from_messages`, in round/receive.py, applies the links' faults and the guard, and returns a `Heard`.
5. The runner resumes the protocol at `heard = yield Share(...)`, and the protocol calls `heard.mix()`.

Under `async` it waits in a `Mailbox` until the next round is due, and then goes to `RoundRunner.receive_late`. On a
ring it is the token, which waits in `TokenRing` until its lap is due, and then goes to `RoundRunner.visit`.
"""
