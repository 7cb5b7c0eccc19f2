"""What a node answers to a query, and the frames of both."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, msgpack, to_builtins

from lmsnet_node.runtime.wire import VERSION, Count, Id

Text = Annotated[str, Meta(max_length=2000)]
ARRAY_OF_THREE = 0x93  # how a query starts
OK, STARTING, ALONE, UNREACHABLE = "ok", "starting", "alone", "unreachable"
# Its output is not delivered; its files cannot be written.
BLOCKED = "blocked"
UNSAVED = "unsaved"
SOUND = (OK, STARTING)
RECENT_EVENTS = 12


class Query(Struct, array_like=True, forbid_unknown_fields=True):
    version: int
    verb: Literal["status", "detail", "remove", "admit"]
    node: Id | None


class Neighbour(Struct):
    address: Text
    alive: bool
    barred: Text | None = None  # why


class NodeStatus(Struct):
    id: Id
    status: Text  # one of those above, or its sensor's silent or refused
    reason: Text = ""
    method: Text = ""
    round: Count = 0
    uptime_s: float = 0.0
    boots: Count = 0
    mse_db: float | None = None  # of late
    peers: dict[Id, Neighbour] = {}
    sensor: Text | None = None  # of a live node: ok, waiting, silent or refused
    silent_s: float | None = None
    left_out: float | None = None  # the share of its rows that `mse_db` does not cover, if that is over 1%
    last: dict[Text, Any] | None = None  # its latest step
    weights: Any = None
    inputs: list[Text] = []  # these three only in detail
    events: list[dict[Text, Any]] = []
    steps: list[dict[Text, Any]] = []
    refusal: Text = ""  # why it did not do what the query asked

    def as_entry(self) -> dict[str, Any]:
        """For `status --json`."""
        return {
            key: value
            for key, value in to_builtins(self).items()
            if key not in ("inputs", "events", "steps", "refusal")
        }


def encode_query(verb: Any, node: int | None = None) -> bytes:
    return msgpack.encode(Query(VERSION, verb, node))


decode_query, decode_health = msgpack.Decoder(Query).decode, msgpack.Decoder(NodeStatus).decode
