"""The page's socket and its key."""

import logging
import secrets
import socket
import warnings
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path

from waitress.server import create_server

from gp_rl.errors import UserError
from gp_rl.rating.app import make_app
from gp_rl.rating.desk import open_desk
from gp_rl.rewards.workers import LocalWorkers

LARGEST_REQUEST = 2**16  # bytes


def serve(
    run: Path, host: str, port: int, env: str | None, announce: Callable[[str], None]
) -> None:
    """Give the page's address to `announce`, and serve until Ctrl-C."""
    key = secrets.token_urlsafe(16)
    with _listen(host, port) as listener, open_desk(run, env, LocalWorkers) as desk:
        # It warns whenever a request has to wait, as a page's first few do.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = create_server(
            make_app(desk, key), sockets=[listener], max_request_body_size=LARGEST_REQUEST
        )
        bound, port = listener.getsockname()[:2]
        announce(address_of(bound, port, key))
        if not ip_address(bound).is_loopback:
            warnings.warn(
                "other machines can reach the page, and it is not encrypted: whoever sees its "
                "address or its traffic can answer",
                stacklevel=1,
            )
        server.run()


def address_of(bound: str, port: int, key: str) -> str:
    if ip_address(bound).is_unspecified:  # which no other machine could open
        bound = socket.gethostname()
    return f"http://{f'[{bound}]' if ':' in bound else bound}:{port}/?key={key}"


def _listen(host: str, port: int) -> socket.socket:
    if not host:  # as from a shell's unset variable; a socket would take it for every address
        raise UserError("--host is empty")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error}") from error
