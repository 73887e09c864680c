"""What the functions do when they are invoked, with IAM, Step Functions and CodeBuild."""

import json
import uuid
from collections.abc import Callable
from typing import Any

from botocore.exceptions import ClientError

from ..deployment import Deployment
from ..programs import Failure, Refusal, require

ONE_RESOURCE = 'resource "terraform_data" "one" {}\n'
ROOTS = 20


def plan(deployment: Deployment, *flags: str, root: str = "trial") -> Any:
    return deployment.ask("plan", "plan", root, "--source", ".", *flags)


def apply(deployment: Deployment, planned: Any, *flags: str) -> Any:
    return deployment.ask("apply", "apply", planned["run_id"], "--digest", planned["digest"], *flags)


def summary(deployment: Deployment, planned: Any) -> Any:
    key = f"reports/{planned['run_id']}/summary.json"
    return json.load(deployment.client("s3").get_object(Bucket=deployment.outputs["store"], Key=key)["Body"])


def refusal_of(work: Callable[[], Any]) -> Refusal:
    try:
        answer = work()
    except Refusal as refusal:
        return refusal
    raise Failure(f"It was not refused: {answer['summary']}")


def data_denied(deployment: Deployment) -> str:
    arguments = f'  bucket = "{deployment.name}-source"\n  key = "source.zip"\n'
    deployment.repository.set_trial("data", f'data "aws_s3_object" "unlisted" {{\n{arguments}}}\n')
    refusal = refusal_of(lambda: plan(deployment))
    require("403" in str(refusal) and "aws_s3_object.unlisted" in str(refusal), str(refusal))
    return "The plan role cannot read an object that is not listed."


def preflight(deployment: Deployment) -> str:
    """The reviewers' role exists, and may not make a role. This plan is never applied."""
    statement = {"Effect": "Deny", "Action": "sts:AssumeRole", "Principal": {"Service": "lambda.amazonaws.com"}}
    trust = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    arguments = f'  name = "{deployment.name}-reviewer"\n  assume_role_policy = jsonencode({trust})\n'
    deployment.repository.set_trial("preflight", f'resource "aws_iam_role" "taken" {{\n{arguments}}}\n')
    planned = plan(deployment, "--apply-role-arn", deployment.outputs["roles"]["reviewer"])
    findings = sorted((it["check"], it["verdict"]) for it in summary(deployment, planned)["preflight"])
    require(findings == [("name_taken", "will_fail"), ("permission", "may_fail")], f"It has found {findings}.")
    return "It has found a name that is taken, and a permission that is missing."


def warm(deployment: Deployment) -> str:
    plan(deployment, root="env/stg")
    # Lambda starts new sandboxes for a new configuration.
    functions, function = deployment.client("lambda"), {"FunctionName": f"{deployment.name}-plan"}
    variables = functions.get_function_configuration(**function)["Environment"]["Variables"]
    functions.update_function_configuration(Environment={"Variables": variables | {"NEW_SANDBOX": "1"}}, **function)
    functions.get_waiter("function_updated_v2").wait(**function)
    warmed = deployment.ask("plan", "warm")["summary"]
    log = deployment.ask("plan", "logs", plan(deployment, root="env/stg")["run_id"])["log"]
    require("fetching registry" not in log, "The plan has fetched its provider again.")
    return f"The next plan has fetched nothing. {warmed}"


def workers(deployment: Deployment) -> str:
    deployment.repository.set_trial("root", ONE_RESOURCE, folders=[str(number) for number in range(ROOTS)])
    applied = apply(deployment, plan(deployment, "--units", "*"))
    require(applied["add"] == ROOTS, applied["summary"])
    machines = deployment.client("stepfunctions")
    region_and_account = deployment.outputs["topic_arn"].rpartition(":")[0].replace(":sns:", ":states:")
    for side in ["plan", "apply"]:
        arn = f"{region_and_account}:stateMachine:{deployment.name}-{side}"
        statuses = {it["status"] for it in machines.list_executions(stateMachineArn=arn)["executions"]}
        require(statuses == {"SUCCEEDED"}, f"The executions of {side} are {statuses}.")
    return f"Workers have planned and applied {ROOTS} roots."


def alarm(deployment: Deployment) -> str:
    name = f"{deployment.name}-firing"
    deployment.repository.set_trial("fleet", ONE_RESOURCE)
    planned = plan(deployment, "--fleet", "workspaces=first,second", "--fleet", f"alarms={name}")
    deployment.client("cloudwatch").set_alarm_state(AlarmName=name, StateValue="ALARM", StateReason="A check")
    refusal = refusal_of(lambda: apply(deployment, planned))
    require(refusal.code == "alarm_firing", str(refusal))
    return "A fleet of two workspaces has stopped at the alarm."


def apply_in_codebuild(deployment: Deployment) -> str:
    provisioner = '  provisioner "local-exec" { command = "test -n \\"$CODEBUILD_BUILD_ID\\"" }\n'
    deployment.repository.set_trial("built", f'resource "terraform_data" "one" {{\n{provisioner}}}\n')
    return str(apply(deployment, plan(deployment), "--runner", "codebuild")["summary"])


def build_overrides(deployment: Deployment) -> str:
    """Only Lambda may assume the apply role, so another role gets its inline policies."""
    iam, role = deployment.client("iam"), f"{deployment.name}-apply"
    for name in iam.list_role_policies(RoleName=role)["PolicyNames"]:
        document = json.dumps(iam.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"])
        iam.put_role_policy(RoleName=f"{deployment.name}-probe", PolicyName=name, PolicyDocument=document)
    keys = {name.lower(): value for name, value in deployment.assume("probe", "probe").items()}
    codebuild = deployment.session.client("codebuild", **keys)

    def is_allowed(**overrides: str) -> bool:
        no_run = [{"name": "TFRELAY_RUN_ID", "value": str(uuid.uuid4())}]
        request = {"projectName": role, "idempotencyToken": str(uuid.uuid4()), "environmentVariablesOverride": no_run}
        try:
            codebuild.start_build(**request, **overrides)
        except ClientError as error:
            if error.response["Error"]["Code"] != "AccessDeniedException":
                raise
            return False
        return True

    # Until the policies have spread, everything is denied.
    deployment.wait_for("a plain build to be allowed", is_allowed)
    require(not is_allowed(buildspecOverride="version: 0.2"), "A build with its own buildspec has started.")
    return "A plain build is allowed, and one with its own buildspec is denied."


def plan_in_codebuild(deployment: Deployment, state: str = "handed-over") -> str:
    """An interrupt tells a function that its time is up."""
    script = 'test -n \\"$CODEBUILD_BUILD_ID\\" || { kill -INT $PPID; sleep 600; }'
    deployment.repository.set_trial(state, ONE_RESOURCE, f'hooks = {{ before_init = [["sh", "-c", "{script}"]] }}')
    warnings = summary(deployment, plan(deployment))["warnings"]
    require(any(it["code"] == "long_plan" for it in warnings), f"Its warnings are {warnings}.")
    return "The function has handed a plan to CodeBuild, and passed on its answer."
