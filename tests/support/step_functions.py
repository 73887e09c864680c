"""Has moto execute state machines, with their Lambda calls sent to the test that deployed them."""

import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from boto3.session import Session
from botocore.config import Config
from iam_rules import operation
from moto.core.config import default_user_config
from moto.stepfunctions.parser.asl.component.state.exec.state_task import lambda_eval_utils
from moto.stepfunctions.parser.asl.component.state.exec.state_task.service import state_task_service_lambda
from moto.stepfunctions.parser.backend.execution import Execution
from service_rules import reply
from werkzeug import Request, Response

NODE = Path(sys.prefix).parent / "node"

# By the machine's role: where its Lambda is, and a session of that role.
sessions: dict[str, dict[str, str]] = {}


def lambda_client(region: str, service: str, state_credentials: Any) -> Any:
    session = sessions[state_credentials.role_arn]
    # Botocore has no annotations.
    config = Config(retries={"total_max_attempts": 1}, read_timeout=900)  # type: ignore[no-untyped-call]
    aws: Any = Session(session["access_key"], "dummy", region_name=region)
    return aws.client(service, endpoint_url=session["endpoint"], config=config)


stop_tasks = Execution.stop
stopped: set[Execution] = set()


def stop(execution: Execution, stop_date: datetime, error: str | None, cause: str | None) -> None:
    """Step Functions aborts an execution at once, and its Lambda calls go on. Moto waits for those, then fails it."""
    stop_tasks(execution, stop_date, error, cause)
    execution.stop_date = stop_date
    stopped.add(execution)


setattr(Execution, "stop", stop)  # noqa: B010
setattr(Execution, "status", property(lambda it: "ABORTED" if it in stopped else it.exec_status.value))  # noqa: B010
default_user_config["stepfunctions"]["execute_state_machine"] = True
setattr(lambda_eval_utils, "boto_client_for", lambda_client)  # noqa: B010
# Step Functions takes this parameter, and moto would drop it.
state_task_service_lambda._SUPPORTED_API_PARAM_BINDINGS["invoke"].add("InvocationType")


def validate(definition: str) -> dict[str, Any]:
    """By asl-validator, since moto has no such call."""
    command: list[Path | str] = [NODE / "bin/node", NODE / "bin/asl-validator", "--json-definition", definition]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return {"result": "OK", "diagnostics": []}
    fault = {"severity": "ERROR", "code": "SCHEMA_VALIDATION_FAILED", "message": done.stdout + done.stderr}
    return {"result": "FAIL", "diagnostics": [fault]}


def answer(request: Request) -> Response | None:
    """Reads the body only of a request that it answers, since moto reads the others."""
    if request.path == "/_state_machine_role":
        given = json.loads(request.data)
        sessions[given["role"]] = given
        return reply({})
    if operation(request) == "ValidateStateMachineDefinition":
        return reply(validate(json.loads(request.data)["definition"]))
    if operation(request) == "ListStateMachineVersions":
        return reply({"stateMachineVersions": []})
    return None
