"""Serves moto on a free loopback port, prints the port, and ends when stdin closes.

Beside moto's own API it keeps custom action types and simulates IAM, which moto lacks, and answers two questions:
`POST /_allows` whether a role may do one thing, and any request with the header `x-judge` whether AWS would take it.
"""

import gc
import json
import logging
import os
import sys
import threading
import traceback
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

import iam_calls
import iam_rules
import service_rules
import step_functions
from moto.codebuild import responses as codebuild
from moto.codebuild.models import CodeBuildBackend
from moto.core.responses import ActionResult
from moto.iam.access_control import PermissionResult
from moto.iam.models import IAMBackend
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, MotoRequestHandler, create_backend_app
from moto.rds.exceptions import RDSClientError
from moto.rds.models import RDSBackend
from moto.s3.models import FakeBucket, FakeDeleteMarker
from werkzeug import Request, Response
from werkzeug.serving import make_server

logging.getLogger("werkzeug").setLevel(logging.ERROR)
os.environ["MOTO_IAM_LOAD_MANAGED_POLICIES"] = "true"
moto = DomainDispatcherApplication(create_backend_app)

# Reading AWS's managed policies takes long, so every account shares the first one's.
read_policies, shared_policies = IAMBackend._init_aws_policies, list[Any]()


def managed_policies(backend: IAMBackend) -> Any:
    if not shared_policies:
        shared_policies.extend(read_policies(backend))
    return shared_policies


setattr(IAMBackend, "_init_aws_policies", managed_policies)  # noqa: B010
# Moto reads a bucket's policy without its conditions. `iam_rules` judges it instead.
setattr(FakeBucket, "get_permission", lambda *_: PermissionResult.NEUTRAL)  # noqa: B010
# Moto calls this, and lacks it, when it empties a bucket whose versioning is suspended.
setattr(FakeDeleteMarker, "dispose", lambda _: None)  # noqa: B010


def allow_no_location(part: str) -> None:
    """Moto wants a location even for these types, which have none in CodeBuild."""
    name = f"_validate_required_params_{part}"
    check = getattr(codebuild, name)
    setattr(codebuild, name, lambda it: it["type"] in ["NO_SOURCE", "CODEPIPELINE"] or check(it))


allow_no_location("source")
allow_no_location("artifacts")


def update_project(call: Any) -> Any:
    """Moto lacks this call."""
    given = json.loads(call.body)
    project = call.codebuild_backend.codebuild_projects[given["name"]].project_metadata
    project.update(given)
    return ActionResult({"project": project})


setattr(codebuild.CodeBuildResponse, "update_project", update_project)  # noqa: B010
# The provider deletes a project by its ARN, which moto takes and ignores.
delete_project = CodeBuildBackend.delete_project
setattr(CodeBuildBackend, "delete_project", lambda backend, arn: delete_project(backend, arn.rpartition("/")[2]))  # noqa: B010

# Moto creates a cluster again under a name that is taken, which RDS refuses.
create_cluster = RDSBackend.create_db_cluster


def create_new_cluster(backend: RDSBackend, settings: dict[str, Any]) -> Any:
    if settings["db_cluster_identifier"] in backend.clusters:
        raise RDSClientError("DBClusterAlreadyExistsFault", "DB Cluster already exists")
    return create_cluster(backend, settings)


setattr(RDSBackend, "create_db_cluster", create_new_cluster)  # noqa: B010


def answer(request: Request) -> Response | None:
    account = request.headers.get("x-moto-account-id", "")
    if request.path == "/_allows":
        asked = json.loads(request.data)
        need = iam_rules.Need(asked["action"], asked["resource"], asked["context"] or {})
        return Response(json.dumps(iam_rules.allows(asked["role"].split(":")[4], asked["role"], need)))
    if "x-judge" in request.headers:
        return iam_rules.denial(account, request) or service_rules.refusal(account, request) or Response(status=204)
    if request.path == "/_sample_calls":
        return iam_calls.take_record(account)
    iam_calls.record(account, request)
    own = service_rules.custom_action_types(account, request) or service_rules.organizations(request)
    return own or iam_calls.simulation(account, request) or step_functions.answer(request)


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    try:
        environ["HTTP_X_MOTO_ACCOUNT_ID"] = iam_rules.account_of(Request(environ))
        handler: Any = answer(Request(environ)) or moto
    except Exception:  # noqa: BLE001 - the test that made the call shows it
        handler = Response(traceback.format_exc(), 500)
    reply: Iterable[bytes] = handler(environ, start_response)
    return reply


# Moto keeps millions of objects, and looking through them for garbage took much of its time.
gc.set_threshold(200_000, 50, 1000)
server = make_server("127.0.0.1", 0, application, threaded=True, request_handler=MotoRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
os._exit(0)
