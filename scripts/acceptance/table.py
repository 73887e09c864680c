"""Each check's result, and the table of them all."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from .programs import Failure

LONGEST_DETAIL = 600


class Skipped(Exception):
    """The check does not apply to this account or this deployment."""


@dataclass
class Row:
    name: str
    result: str
    detail: str = ""
    seconds: float = 0


def run_check(name: str, check: Callable[[], str]) -> Row:
    began = time.monotonic()
    try:
        row = Row(name, "passed", check())
    except Skipped as reason:
        row = Row(name, "skipped", str(reason))
    except KeyboardInterrupt:
        row = Row(name, "interrupted")
    except Failure as failure:
        row = Row(name, "failed", str(failure))
    except Exception as error:  # noqa: BLE001 - One check's surprise must not keep the others from running.
        row = Row(name, "failed", repr(error))
    row.seconds = time.monotonic() - began
    print(f"{name}: {row.result}. {row.detail}", flush=True)
    return row


def markdown(heading: str, rows: list[Row]) -> str:
    lines = [heading, "", "| Check | Result | Seconds | Detail |", "|---|---|---|---|"]
    for row in rows:
        detail = " ".join(row.detail.split())[:LONGEST_DETAIL].replace("|", "\\|")
        lines.append(f"| {row.name} | {row.result} | {row.seconds:.0f} | {detail} |")
    return "\n".join(lines) + "\n"
