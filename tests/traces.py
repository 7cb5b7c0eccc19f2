"""What every protocol does under fixed fault schedules. After a change that is meant, run this file to record anew."""

import json
from pathlib import Path
from zlib import crc32

from schedules import play_schedule
from support import PROTOCOLS

RECORDED = Path(__file__).parent / "protocols" / "traces.json"
CASES = [(protocol, seed) for protocol in PROTOCOLS for seed in (3, 11, 14, 27)]


def trace(protocol, seed):
    """Per member: its events, a checksum of its rounds' bookkeeping, and its last weights."""
    network, events, rounds = play_schedule(protocol, seed)
    return {
        str(k): {
            "events": "; ".join(events[k]),
            "rounds": crc32(
                repr([(r.round, int(r.missed), r.messages, r.bytes) for boot in rounds[k] for r in boot]).encode()
            ),
            "weights": process.member.learner.weights.tolist(),
        }
        for k, process in network.processes.items()
    }


if __name__ == "__main__":
    lines = (f'"{protocol} {seed}": {json.dumps(trace(protocol, seed))}' for protocol, seed in CASES)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
