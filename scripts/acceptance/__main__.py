"""Asks, runs the checks, prints their table, and removes what was made."""

import argparse
import os
import re
import secrets
import signal
import sys
import zipfile
from pathlib import Path

from boto3.session import Session
from botocore.exceptions import BotoCoreError, ClientError

from . import checks
from .deployment import Deployment
from .programs import Failure
from .table import Row, markdown, run_check

PREFIX = "tfrelay-check-"

WARNING = """\
This deploys the first guide into the account {account}, in {region}, as {caller}.

It makes   three Lambda functions, a pipeline, three CodeBuild projects, two state machines, four buckets, roles,
           rules, alarms, topics, and a VPC with a NAT gateway. Their names begin with {name}.
           One role has AdministratorAccess, as in the guide.
It takes   about two hours.
It costs   under $1, by a model from the list prices of us-east-1: Lambda $0.20, CodePipeline $0.20,
           the NAT gateway $0.20, CodeBuild $0.15, and a few cents for the rest.
It removes all of that at the end, also after a failure or Ctrl-C. If this machine dies first, run:

    {removal}

To go on, type the account's number: """


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make acceptance")
    for flag in ["--account", "--image-uri", "--remove"]:
        parser.add_argument(flag, default="")
    parser.add_argument("--package", type=Path, required=True)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--timeout", type=int, required=True)
    return parser.parse_args()


def identify(session: Session, account: str) -> str:
    """Returns the caller's ARN, if the credentials are those of the account that the user has named."""
    if not re.fullmatch(r"\d{12}", account):
        raise Failure("Name the account by its twelve digits: make acceptance ACCOUNT=111122223333")
    if not session.region_name:
        raise Failure("Set AWS_REGION to the region to deploy into.")
    try:
        identity = session.client("sts").get_caller_identity()
    except (BotoCoreError, ClientError) as error:
        raise Failure(f"AWS does not say whose credentials these are: {error}") from error
    if identity["Account"] != account:
        raise Failure(f"The credentials are for the account {identity['Account']}, and you have named {account}.")
    if identity["Arn"].endswith(":root"):
        raise Failure("The root user cannot assume a role. Use an administrator's credentials.")
    return str(identity["Arn"])


def removal_command(deployment: Deployment) -> str:
    return f"AWS_REGION={deployment.region} make acceptance ACCOUNT={deployment.account} REMOVE={deployment.name}"


def ask(deployment: Deployment, caller: str) -> None:
    facts = {"account": deployment.account, "region": deployment.region, "name": deployment.name}
    print(WARNING.format(caller=caller, removal=removal_command(deployment), **facts), end="", flush=True)
    if sys.stdin.readline().strip() != deployment.account:
        raise Failure("That is not the account's number. Nothing was made.")


def remove(deployment: Deployment) -> Row:
    row = run_check("remove", deployment.remove)
    if row.result != "passed":
        print(f"Some of it is still there, and may cost money. Run: {removal_command(deployment)}", file=sys.stderr)
    return row


def check_and_remove(deployment: Deployment) -> list[Row]:
    rows: list[Row] = []
    try:
        for name, check in checks.in_order(deployment):
            can_run = not rows or rows[0].result == "passed"
            has_stopped = any(row.result == "interrupted" for row in rows)
            rows.append(run_check(name, check) if can_run and not has_stopped else Row(name, "not run"))
    finally:
        rows.append(remove(deployment))
    return rows


def main() -> int:
    arguments = parse_arguments()
    session = Session(region_name=os.environ.get("AWS_REGION"))
    caller = identify(session, arguments.account)
    name = arguments.remove or PREFIX + secrets.token_hex(4)
    deployment = Deployment(session, arguments.account, name, arguments.folder.resolve() / name, arguments.timeout)
    for ending in [signal.SIGTERM, signal.SIGHUP]:
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)

    if arguments.remove:
        if not re.fullmatch(PREFIX + "[0-9a-f]{8}", name):
            raise Failure(f"REMOVE takes a name such as {PREFIX}0a1b2c3d.")
        deployment.check_that_it_was_made_here()
        return 0 if remove(deployment).result == "passed" else 1

    if not zipfile.is_zipfile(arguments.package):
        raise Failure(f"There is no zip at {arguments.package}. Run `make package`, or correct PACKAGE.")
    ask(deployment, caller)
    deployment.prepare(arguments.package.resolve(), arguments.image_uri)
    heading = deployment.describe()
    rows = check_and_remove(deployment)
    table = markdown(heading, rows).replace(deployment.account, "ACCOUNT")
    (deployment.folder / "result.md").write_text(table)
    print(f"\n{table}\nThis table and the log are in {deployment.folder}.")
    return 0 if all(row.result in ["passed", "skipped"] for row in rows) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(str(failure))
