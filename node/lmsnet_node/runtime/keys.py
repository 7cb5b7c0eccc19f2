"""One CURVE key pair per testbed. It encrypts every link, and only its holders are admitted."""

import os
import threading
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

import zmq
from zmq.utils import z85

from lmsnet_node.errors import BadInput, require

DOMAIN = b"lmsnet"


@dataclass(frozen=True)
class Key:
    secret: str = field(repr=False)  # 40 characters of Z85

    @classmethod
    def generate(cls) -> "Key":
        return cls(zmq.curve_keypair()[1].decode())

    @classmethod
    def read(cls, path: Path) -> "Key":
        try:
            secret, mode = path.read_bytes()[:100].strip(), path.stat().st_mode
        except OSError as error:
            raise BadInput(f"cannot read the key {path}: {error.strerror}; make one with lmsnet keygen") from None
        require(
            len(secret) == 40 and set(secret) <= set(z85.Z85CHARS), f"{path} is not a key; make one with lmsnet keygen"
        )
        require(not mode & 0o077, f"other users can read the key {path}; protect it with chmod 600")
        return cls(secret.decode())

    def write(self, path: Path) -> None:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(self.secret + "\n")

    @property
    def public(self) -> bytes:
        return zmq.curve_public(self.secret.encode())

    @property
    def fingerprint(self) -> str:
        """It tells one key from another, and lets nobody in."""
        return sha256(self.secret.encode()).hexdigest()[:32]

    def guard(self, context: zmq.Context, inbox: zmq.Socket) -> None:
        """Call before binding. Without the domain enforced, any key gets in if the doorman is gone."""
        doorman = context.socket(zmq.REP)
        doorman.bind("inproc://zeromq.zap.01")
        threading.Thread(target=_admit_only, args=(z85.decode(self.public), doorman), daemon=True).start()
        inbox.curve_server, inbox.curve_secretkey = True, self.secret.encode()
        inbox.zap_domain, inbox.zap_enforce_domain = DOMAIN, True

    def present(self, link: zmq.Socket) -> None:
        link.curve_serverkey = link.curve_publickey = self.public
        link.curve_secretkey = self.secret.encode()


def _admit_only(public: bytes, doorman: zmq.Socket) -> None:
    """Answers ZAP requests (ZeroMQ RFC 27). pyzmq's own authenticator would load asyncio into every sensor."""
    try:
        while True:
            version, request, domain, _, _, mechanism, *credentials = doorman.recv_multipart()
            is_ours = (domain, mechanism, credentials) == (DOMAIN, b"CURVE", [public])
            doorman.send_multipart([version, request, b"200" if is_ours else b"400", b"", b"", b""])
    except zmq.ContextTerminated:
        doorman.close(linger=0)
