"""Answers the driver for one peer; see ../protocol.h. Usage: worker PEER DEVICE."""

import json
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

from bench.peers.python.peers import PEERS, Peer

CHANNEL_DESCRIPTOR = 3

Message = dict[str, Any]


def start(peer: Peer, device: str) -> Callable[[Message], Message]:
    if missing := peer.missing_package():
        return lambda _: {"status": "absent", "reason": f"{sys.executable} has no module {missing}"}
    try:
        from bench.peers.python.session import Session

        return Session(peer, device).answer
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        return lambda _: {"status": "absent", "reason": reason}


def main() -> None:
    # A compiler that inherited the channel would hide this process's end from the driver.
    os.set_inheritable(CHANNEL_DESCRIPTOR, False)
    channel = socket.socket(fileno=CHANNEL_DESCRIPTOR)
    answer = start(PEERS[sys.argv[1]], sys.argv[2])
    for line in channel.makefile():
        channel.sendall(json.dumps(answer(json.loads(line))).encode() + b"\n")


if __name__ == "__main__":
    main()
