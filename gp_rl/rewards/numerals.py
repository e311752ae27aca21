"""Numbers as people write them, with either decimal mark."""

import math
import re
from decimal import Decimal

from gp_rl.errors import UserError

GROUP_MARKS = "'’ \u00a0\u2009\u202f"
MARK_NAMES = {".": "point", ",": "comma"}
LONGEST = 100  # characters


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark with which `text` is a number. 85% is 0.85."""
    found, text = {}, re.sub("[−–]", "-", text)
    digits, shift = text.removesuffix("%").rstrip(), -2 * text.endswith("%")
    for mark, other in (".,", ",.") if len(text) <= LONGEST else ():
        grouped = rf"[1-9]\d{{0,2}}(?P<by>[{other}{GROUP_MARKS}])\d{{3}}(?:(?P=by)\d{{3}})*"
        number = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
        if re.fullmatch(rf"[-+]?(?:{number})(?:[eE][-+]?\d{{1,4}})?", digits, re.ASCII):
            plain = re.sub(f"[{other}{GROUP_MARKS}]", "", digits).replace(mark, ".")
            found[mark] = float(Decimal(plain).scaleb(shift))
    return {mark: value for mark, value in found.items() if math.isfinite(value)}


def decimal_mark(text: str) -> str | None:
    """The decimal mark if it is unambiguous, as in 0,5 and 1.234,5 but not in 1,234."""
    return next(iter(found)) if len(found := readings(text)) == 1 else None


def read_number(text: str, usual_mark: str, shown: dict[str, str]) -> float:
    """`shown` has the decimal marks of the sheet's unambiguous numbers, and where each stands.

    They decide whether 1.234 is a decimal or an error. It is never read as 1234, or a typo in one
    cell could multiply all the others by 1,000.
    """
    if not (found := readings(text)):
        raise UserError(f"{text!r} is not a number; leave the cell empty, or write 'failed'")
    if len(set(found.values())) == 1:
        return next(iter(found.values()))
    mark, other = ".," if "." in text else ",."
    if other not in shown and (mark in shown or mark == usual_mark):
        return found[mark]
    since = f", since {shown[other]} has a decimal {MARK_NAMES[other]}" if other in shown else ""
    longer, whole = re.sub(r"(?<=[.,]\d{3})", "0", text), text.replace(mark, "")
    raise UserError(f"{text!r} is ambiguous{since}: write {longer.replace(',', '.')} or {whole}")
