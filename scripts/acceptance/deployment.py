"""The first guide's deployment under a name of its own: making it, changing it and removing it."""

import contextlib
import json
import os
import platform
import shutil
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from boto3.session import Session

from .programs import PACKAGED, Failure, Programs, require
from .repository import ENVIRONMENTS, Repository

CLONE = Path(__file__).resolve().parents[2]
TRIES_TO_DESTROY = 3
NETWORK = ["aws_route_table_association.this", "aws_security_group.this"]


class Deployment:
    def __init__(self, session: Session, account: str, name: str, folder: Path, timeout: int) -> None:
        self.session = session
        self.account = account
        self.region = str(session.region_name)
        self.name = name
        self.folder = folder
        self.timeout = timeout
        self.root = folder / "deployment"
        self.programs = Programs(folder)
        self.repository = Repository(folder / "repository", name)
        self.image_uri = ""
        self.outputs: dict[str, Any] = {}

    def client(self, service: str) -> Any:
        return self.session.client(service)

    def prepare(self, package: Path, image_uri: str) -> None:
        """Lays the folder out as the guide does. The package's own tfrelay and Terraform do the work."""
        self.image_uri = image_uri
        (self.root / "tfrelay/dist").mkdir(parents=True)
        (self.folder / "place.txt").write_text(self.place())
        with zipfile.ZipFile(package) as archive:
            require(set(PACKAGED) <= set(archive.namelist()), f"{package} must hold {' and '.join(PACKAGED)}.")
            for program in PACKAGED:
                Path(archive.extract(program, self.programs.task)).chmod(0o755)
        shutil.copy(package, self.root / "tfrelay/dist/tfrelay.zip")
        shutil.copytree(CLONE / "infra", self.root / "tfrelay/infra")
        shutil.copytree(Path(__file__).parent / "surroundings", self.root / "surroundings")
        guide = (CLONE / "docs/first-pipeline.md").read_text()
        (self.root / "main.tf").write_text(guide.split("```hcl\n")[1].split("```")[0])
        with zipfile.ZipFile(self.root / "layer.zip", "w") as layer:
            script = zipfile.ZipInfo("bin/from-the-layer")
            script.external_attr = 0o100755 << 16
            layer.writestr(script, "#!/bin/sh\n")

    def place(self) -> str:
        return f"the account {self.account}, in {self.region}"

    def check_that_it_was_made_here(self) -> None:
        require(self.root.exists(), f"{self.root} does not exist. It was removed already, or made from another clone.")
        made_in = (self.folder / "place.txt").read_text()
        require(made_in == self.place(), f"{self.name} was made in {made_in}.")

    def describe(self) -> str:
        form = "the image" if self.image_uri else "the package"
        heading = f"{self.programs.versions()}: {form} on {platform.machine()}, in {self.region}."
        if any(name.startswith("AWS_ENDPOINT_URL") for name in os.environ):
            heading += " **AWS_ENDPOINT_URL is set, so this may be an emulator and says nothing of AWS.**"
        return heading

    def deploy(self) -> str:
        self.repository.fill(CLONE / "examples/environments/terraform")
        self.programs.terraform(self.repository.folder / "env/stg", "init", "-backend=false")
        self.repository.share_lock_file()
        (self.root / "source.zip").write_bytes(self.repository.zip())
        self.apply(has_vpc_and_layer=False, action="lambda")
        return "Doctor has passed."

    def apply(self, has_vpc_and_layer: bool, action: str) -> None:
        surroundings = {
            "source": "./surroundings",
            "name": self.name,
            "has_vpc_and_layer": has_vpc_and_layer,
            "reviewer_policy_arn": "${module.runner.reviewer_policy_arn}",
            "artifact_bucket_arn": "${module.pipeline.artifact_bucket_arn}",
        }
        outputs = {"store": "${module.runner.bucket}", "roles": "${module.surroundings.role_arns}"}
        additions = {
            "module": {"surroundings": surroundings},
            "output": {name: {"value": value} for name, value in outputs.items()},
        }
        overrides = {"module": {"runner": self.runner_inputs(), "pipeline": self.pipeline_inputs(action)}}
        (self.root / "additions.tf.json").write_text(json.dumps(additions))
        (self.root / "override.tf.json").write_text(json.dumps(overrides))
        if not self.outputs:
            self.programs.terraform(self.root, "init")
        if has_vpc_and_layer:
            # The AWS provider cannot add a VPC to a function while its subnets are unknown.
            targets = [f"-target=module.surroundings.{it}" for it in NETWORK]
            self.programs.terraform(self.root, "apply", "-auto-approve", *targets)
        self.programs.terraform(self.root, "apply", "-auto-approve")
        state = json.loads((self.root / "terraform.tfstate").read_text())
        self.outputs = {name: output["value"] for name, output in state["outputs"].items()}

    def runner_inputs(self) -> dict[str, Any]:
        inputs: dict[str, Any] = {
            "name": self.name,
            "force_destroy": True,
            "fan_out": 2,
            "sizing": {"timeout": self.timeout},
            "state_arns": ["${module.surroundings.state_bucket_arn}/*.tfstate"],
            "vpc": "${module.surroundings.vpc}",
        }
        if not self.image_uri:
            return inputs | {"layers": "${module.surroundings.layers}"}
        architecture = "arm64" if platform.machine() == "aarch64" else "x86_64"
        return inputs | {"package": None, "image_uri": self.image_uri, "architecture": architecture}

    def pipeline_inputs(self, action: str) -> dict[str, Any]:
        smoke_test = {"name": "Smoke", "provider": "CodeBuild", "configuration": {"ProjectName": f"{self.name}-smoke"}}
        return {
            "name": self.name,
            "action": action,
            # A connection to GitHub would need a person.
            "repository": {"bucket": "${module.surroundings.source_bucket}", "key": "source.zip"},
            "start_on_commit": False,
            "drift": {},
            "environments": [
                {"name": "stg", "dir": "env/stg", "after_apply": [smoke_test]},
                {"name": "prod", "dir": "env/prod", "approvers": 2},
                {"name": "trial", "dir": "trial", "approval": "never"},
            ],
        }

    def assume(self, role: str, person: str) -> dict[str, str]:
        """Returns the variables that hold that session's keys."""
        session = self.client("sts").assume_role(RoleArn=self.outputs["roles"][role], RoleSessionName=person)
        keys = session["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }

    def ask(self, function: str, *args: str) -> Any:
        """Runs a command of tfrelay in the plan function or in the apply function."""
        return self.programs.tfrelay(self.repository.folder, *args, "--function", f"{self.name}-{function}")

    def wait_for(self, what: str, look: Callable[[], Any], every: float = 3) -> Any:
        """Returns the first answer of `look` that is not empty. Nothing here takes three invocations."""
        patience = max(3 * self.timeout, 600)
        began = time.monotonic()
        while not (found := look()):
            require(time.monotonic() - began < patience, f"Waited {patience // 60} minutes in vain for {what}.")
            time.sleep(every)
        return found

    def remove(self) -> str:
        if (self.root / "terraform.tfstate").exists():
            self.destroy()
            self.delete_the_services()
        for entry in self.folder.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
        return "Nothing is left."

    def destroy(self) -> None:
        # A job that is still running may write to a bucket that has just been emptied.
        for _ in range(TRIES_TO_DESTROY - 1):
            with contextlib.suppress(Failure):
                self.programs.terraform(self.root, "destroy", "-auto-approve")
                return
        self.programs.terraform(self.root, "destroy", "-auto-approve")

    def delete_the_services(self) -> None:
        """They go by their exact names, since a failed apply may have left them out of its state."""
        logs, sns, ssm = self.client("logs"), self.client("sns"), self.client("ssm")
        partition = self.session.get_partition_for_region(self.region)
        services = [f"{self.name}-{environment}" for environment in ENVIRONMENTS]
        ssm.delete_parameters(Names=[f"/{service}/alerts-topic" for service in services])
        for service in services:
            with contextlib.suppress(sns.exceptions.NotFoundException):
                sns.delete_topic(TopicArn=f"arn:{partition}:sns:{self.region}:{self.account}:{service}-alerts")
        # An administrator's last words make its function's log group again.
        groups = [f"/aws/lambda/{self.name}-apply", f"/aws/codebuild/{self.name}-apply"]
        for group in groups + [f"/services/{service}" for service in services]:
            with contextlib.suppress(logs.exceptions.ResourceNotFoundException):
                logs.delete_log_group(logGroupName=group)
