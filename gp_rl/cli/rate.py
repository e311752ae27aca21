"""`gp-rl rate`. The parser imports this, so all that is slow is imported when the command runs."""

from pathlib import Path
from typing import Any

from gp_rl.errors import UserError, require

LOOPBACK, HIGHEST_PORT = "127.0.0.1", 65535


def add_rate_command(commands: Any) -> None:
    command = commands.add_parser("rate", help="serve a page on which people judge episodes")
    command.add_argument("run", metavar="RUN", type=Path, help="a run with --reward external")
    command.add_argument("--port", type=int, default=0, metavar="P", help="(default: a free one)")
    command.add_argument(
        "--host",
        default=LOOPBACK,
        metavar="H",
        help=f"0.0.0.0 lets other machines in (default: {LOOPBACK}, for this one alone)",
    )
    command.add_argument("--env", help="a Gymnasium id or MODULE:CLASS (default: the run's)")


def rate(run: Path, port: int, host: str, env: str | None) -> None:
    if not 0 <= port <= HIGHEST_PORT:
        raise UserError(f"--port must be from 0 to {HIGHEST_PORT}, not {port}")
    for package in ("flask", "imageio_ffmpeg", "waitress"):
        require(package, extra="rate")
    from gp_rl.cli.status import status
    from gp_rl.pg.status import typed
    from gp_rl.rating.server import serve

    def announce(address: str) -> None:
        print(address, "Open that address in a browser. Ctrl-C stops.", sep="\n", flush=True)

    serve(run, host, port, env, announce)
    status(run, as_json=False)
    print(f"Every answer is kept. `gp-rl rate {typed(run)}` opens the page again.")
