"""Node 1 of a diffusion LMS network, written from docs/wire.md alone. It imports nothing of lmsnet.

python foreign_peer.py OWN_PORT PORT_OF_NODE_0 KEY_FILE
"""

import json
import random
import struct
import sys
import time
from pathlib import Path

import msgpack
import zmq

ME, OTHER, MU, TRUTH = 1, 0, 0.1, (0.5, -2.0)
own_port, their_port, secret = sys.argv[1], sys.argv[2], Path(sys.argv[3]).read_bytes().strip()

context = zmq.Context()
inbox, link = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
inbox.curve_server, inbox.curve_secretkey = True, secret
link.curve_secretkey = secret
link.curve_publickey = link.curve_serverkey = zmq.curve_public(secret)
inbox.bind(f"tcp://127.0.0.1:{own_port}")
link.connect(f"tcp://127.0.0.1:{their_port}")

boot, heard, settings = random.randrange(1, 2**31), 0, {}
w, count, echo, beat_at = [0.0, 0.0], 0, -1, 0.0


def send_status():
    step = 2 * (count - 1) if count else -1
    link.send(msgpack.packb([2, ME, boot, step, 1, OTHER, heard, 0, 1, 1.0, settings, None, b"", f"*:{own_port}"]))


while count < 200:
    if time.monotonic() > beat_at:
        beat_at = time.monotonic() + (2.5 if heard else 0.1)
        send_status()
    if not inbox.poll(50):
        continue
    message = msgpack.unpackb(inbox.recv_multipart()[-1])
    if len(message) == 14:
        settings, heard = message[10] or settings, message[2]
        if message[6] != boot:
            send_status()
    elif message[2] == heard:
        # Two nodes give each other half. This sensor excites only the second tap.
        w, echo = [(x + y) / 2 for x, y in zip(w, struct.unpack("<2d", message[4]), strict=True)], message[9]
        u = random.choice((-1.0, 1.0))
        w[1] += MU * u * (TRUTH[1] * u - w[1] * u)
        link.send(msgpack.packb([2, ME, boot, 2 * count, struct.pack("<2d", *w), None, None, False, True, count, echo]))
        count += 1

link.send(msgpack.packb([2, "status", None]))
print(json.dumps({"weights": w, "status": msgpack.unpackb(link.recv(), strict_map_key=False)["status"]}))
context.destroy(linger=0)
