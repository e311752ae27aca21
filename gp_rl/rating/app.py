"""The page's routes. Every one of them needs the key."""

import io
import secrets
from typing import Any

from flask import Flask, Response, abort, render_template, request, send_file

from gp_rl.errors import UserError
from gp_rl.rating.clips import MEDIA_TYPES
from gp_rl.rating.desk import Desk
from gp_rl.rewards.verdicts import LONGEST_NAME, checked_rater

HEADERS = {
    # The browser itself then refuses other hosts, and any script that is not our file.
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
NO_KEY = "This page needs the whole address that `gp-rl rate` printed, which is new at each start."
CLIP_SECONDS = 3600  # in a browser's cache; an address never gets another clip


def make_app(desk: Desk, key: str) -> Flask:
    app = Flask(__name__)

    @app.before_request
    def check_key() -> tuple[str, int, dict[str, str]] | None:
        if secrets.compare_digest(request.args.get("key", "").encode(), key.encode()):
            return None
        return NO_KEY, 403, {"Content-Type": "text/plain"}

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(UserError)
    @app.errorhandler(OSError)
    def explain(error: Exception) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400 if isinstance(error, UserError) else 503

    @app.errorhandler(500)
    def own_fault(error: Exception) -> tuple[dict[str, str], int]:
        return {"error": "the server has a fault, of which its terminal says more"}, 500

    @app.get("/")
    def page() -> str:
        return render_template(
            "page.html",
            key=key,
            run=desk.folder.path.name,
            instructions=desk.instructions,
            form=desk.form,
            longest_name=LONGEST_NAME,
        )

    @app.get("/view")
    def view() -> dict[str, Any]:
        return desk.view(checked_rater(request.args.get("rater")), request.args.get("revisit"))

    @app.post("/answer")
    def answer() -> dict[str, Any]:
        match request.get_json(silent=True):
            case {"rater": name, "id": str(question), "answer": sent, "correct": bool(correct)}:
                stands = desk.answer(rater := checked_rater(name), question, sent, correct)
                return {"stands": stands, **desk.view(rater)}
        raise UserError("an answer is a JSON object with `rater`, `id`, `answer` and `correct`")

    @app.post("/try-again")
    def try_again() -> dict[str, Any]:
        desk.training.try_again()
        return {}

    @app.get("/clips/<token>/<int:side>")
    def clip(token: str, side: int) -> Response:
        clips = desk.studio.find(token)
        if not (clips and clips.form in MEDIA_TYPES and side < len(clips.contents)):
            abort(404)
        response = send_file(io.BytesIO(clips.contents[side]), MEDIA_TYPES[clips.form])
        response.headers["Cache-Control"] = f"private, max-age={CLIP_SECONDS}"
        return response

    return app
