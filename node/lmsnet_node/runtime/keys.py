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
    """The secret half of the pair, from which the public half follows. Every member is both server and client."""

    secret: str = field(repr=False)  # 40 characters of Z85

    @classmethod
    def generate(cls) -> "Key":
        _, secret = zmq.curve_keypair()
        return cls(secret.decode())

    @classmethod
    def read(cls, path: Path) -> "Key":
        """Read a key file. Raise BadInput if it holds no key, or if other users have access to it."""
        try:
            secret = path.read_bytes()[:100].strip()
            mode = path.stat().st_mode
        except OSError as error:
            raise BadInput(f"cannot read the key {path}: {error.strerror}; make one with lmsnet keygen") from None
        is_key = len(secret) == 40 and set(secret) <= set(z85.Z85CHARS)
        require(is_key, f"{path} is not a key; make one with lmsnet keygen")
        require(not mode & 0o077, f"other users can read the key {path}; protect it with chmod 600")
        return cls(secret.decode())

    def write(self, path: Path) -> None:
        """Write a new file that only its owner can read. An existing file raises FileExistsError."""
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(self.secret + "\n")

    @property
    def public(self) -> bytes:
        return zmq.curve_public(self.secret.encode())

    @property
    def fingerprint(self) -> str:
        """A hash that tells one key from another, and lets nobody in."""
        return sha256(self.secret.encode()).hexdigest()[:32]

    def secure_inbox(self, context: zmq.Context, inbox: zmq.Socket) -> None:
        """Make a socket admit only the holders of this key. Call it before the socket is bound."""
        zap_handler = context.socket(zmq.REP)
        zap_handler.bind("inproc://zeromq.zap.01")
        threading.Thread(target=_admit_only, args=(z85.decode(self.public), zap_handler), daemon=True).start()
        inbox.curve_server = True
        inbox.curve_secretkey = self.secret.encode()
        # Unless the domain is enforced, any key gets in once the ZAP handler is gone.
        inbox.zap_domain = DOMAIN
        inbox.zap_enforce_domain = True

    def present(self, link: zmq.Socket) -> None:
        """Make a socket show this key to the inbox that it dials. Call it before the socket connects."""
        link.curve_serverkey = link.curve_publickey = self.public
        link.curve_secretkey = self.secret.encode()


def _admit_only(public: bytes, zap_handler: zmq.Socket) -> None:
    """Answer authentication requests (ZAP, ZeroMQ RFC 27) until the context ends, and accept one public key only.

    pyzmq's own authenticator would load asyncio into every sensor.
    """
    try:
        while True:
            version, request, domain, _, _, mechanism, *credentials = zap_handler.recv_multipart()
            is_ours = domain == DOMAIN and mechanism == b"CURVE" and credentials == [public]
            status_code = b"200" if is_ours else b"400"
            zap_handler.send_multipart([version, request, status_code, b"", b"", b""])
    except zmq.ContextTerminated:
        zap_handler.close(linger=0)
