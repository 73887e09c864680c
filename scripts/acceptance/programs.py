"""Running Terraform and tfrelay, with all that they say in one log."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

KEPT_OF_ERROR = 500
PACKAGED = ["bootstrap", "bin/terraform"]


class Failure(Exception):
    """Something is not as it should be. The text is for the user."""


class Refusal(Failure):
    """tfrelay has failed with one of its codes."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


def require(is_so: object, otherwise: str) -> None:
    if not is_so:
        raise Failure(otherwise)


class Programs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.task = folder / "package"

    def run(self, argv: list[str], within: Path, variables: Mapping[str, str]) -> tuple[int, str, str]:
        # The user's own settings would point these programs at other states and stores.
        steering = ("TF_CLI_ARGS", "TF_WORKSPACE", "TF_VAR_", "TF_DATA_DIR", "TFRELAY_")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(steering)}
        # In a session of its own, it gets one interrupt from here and none from the terminal.
        process = subprocess.Popen(
            argv,
            cwd=within,
            env=environment | dict(variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            output, errors = process.communicate()
        except KeyboardInterrupt:
            # Terraform must write its state, or what it has made could not be removed.
            process.send_signal(signal.SIGINT)
            process.communicate()
            raise
        with (self.folder / "log.txt").open("a") as log:
            log.write(f"$ {' '.join(argv)}\n{errors}{output}\n")
        return process.returncode, output, errors

    def terraform(self, within: Path, *args: str) -> None:
        variables = {"TF_CLI_ARGS": "-no-color", "TF_DATA_DIR": str(self.folder / "data" / within.name)}
        status, _, errors = self.run([str(self.task / "bin/terraform"), *args], within, variables)
        require(status == 0, f"terraform {args[0]}: {errors[:KEPT_OF_ERROR]}")

    def tfrelay(self, within: Path, *args: str, credentials: Mapping[str, str] | None = None) -> Any:
        variables = {"TFRELAY_WORK_DIR": str(self.folder / "work"), **(credentials or {})}
        status, output, errors = self.run([str(self.task / "bootstrap"), *args, "--json"], within, variables)
        require(output, f"tfrelay {args[0]}: {errors[-KEPT_OF_ERROR:]}")
        answer = json.loads(output)
        if status != 0:
            raise Refusal(answer.get("errorType") or answer["status"], answer.get("errorMessage") or answer["summary"])
        return answer

    def versions(self) -> str:
        said = [self.run([str(self.task / name), "--version"], self.folder, {})[1] for name in PACKAGED]
        return ", ".join(text.splitlines()[0] for text in said)
