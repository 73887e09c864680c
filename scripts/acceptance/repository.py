"""The Terraform code that gets released: the guide's example, and a root `trial` that each check rewrites."""

import io
import shutil
import zipfile
from pathlib import Path

ENVIRONMENTS = ["stg", "prod"]
LOCK_FILE = ".terraform.lock.hcl"
SLEEPS = 20


def backend(state: str) -> str:
    return f'terraform {{\n  backend "s3" {{\n    key = "{state}.tfstate"\n    use_lockfile = true\n  }}\n}}\n'


def sleeps_in_turn(seconds: int) -> str:
    blocks = []
    for number in range(SLEEPS):
        before = f"time_sleep.step{number - 1}" if number else ""
        arguments = f'  create_duration = "{seconds}s"\n  depends_on = [{before}]\n'
        blocks.append(f'resource "time_sleep" "step{number}" {{\n{arguments}}}\n')
    return "".join(blocks)


class Repository:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder
        self.name = name

    def fill(self, example: Path) -> None:
        shutil.copytree(example, self.folder, ignore=shutil.ignore_patterns(".terraform*"))
        # The account may hold the guide's own service already.
        for environment in ENVIRONMENTS:
            main = self.folder / "env" / environment / "main.tf"
            main.write_text(main.read_text().replace('"shop-', f'"{self.name}-'))
            assert self.name in main.read_text()
        self.set_trial("empty", "")

    def share_lock_file(self) -> None:
        shutil.copy(self.folder / "env/stg" / LOCK_FILE, self.folder / "env/prod")

    def set_log_days(self, days: int) -> None:
        for environment in ENVIRONMENTS:
            (self.folder / "env" / environment / "variables.tfvars").write_text(f"log_days = {days}\n")

    def set_trial(self, state: str, main: str, settings: str = "", folders: list[str] | None = None) -> None:
        """Each trial has a state of its own. With `folders`, it is a tree of as many roots."""
        trial = self.folder / "trial"
        shutil.rmtree(trial, ignore_errors=True)
        for folder in folders or [""]:
            (trial / folder).mkdir(parents=True)
            (trial / folder / "main.tf").write_text(backend(state + folder) + main)
            if '"aws_' in main:
                shutil.copy(self.folder / "env/stg" / LOCK_FILE, trial / folder)
        (trial / "variables.tfvars").touch()
        common = f'var_files = ["variables.tfvars"]\nbackend_config = {{ bucket = "{self.name}-state" }}\n'
        (self.folder / "tfrelay.toml").write_text(common + settings)

    def zip(self) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for file in self.folder.rglob("*"):
                if file.is_file():
                    archive.write(file, file.relative_to(self.folder))
        return content.getvalue()
