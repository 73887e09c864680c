"""What AWS refuses of a deployment and moto accepts."""

import io
import json
from collections import defaultdict
from typing import Any
from urllib.parse import parse_qsl

import pipeline_rules
from iam_rules import operation, signer
from moto.awslambda.models import lambda_backends
from moto.iam.models import iam_backends
from werkzeug import Request, Response

AFTER_EMPTY_PAGE = "after-an-empty-page"
MOST_OBJECT_TAGS = 10
MOST_ENVIRONMENT_BYTES = 4096
MOST_INLINE_POLICY_CHARACTERS = 10_240
MOST_MANAGED_POLICY_CHARACTERS = 6_144
MOST_ATTACHED_POLICIES = 10
MOST_FUNCTION_POLICY_BYTES = 20 * 1024

action_types: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)


def reply(document: dict[str, Any], status: int = 200) -> Response:
    return Response(json.dumps(document), status, content_type="application/x-amz-json-1.1")


def size(document: str) -> int:
    return len("".join(document.split()))


def exceeds_iam_limit(account: str, request: Request) -> bool:
    form = request.form
    if form.get("Action") in ("CreatePolicy", "CreatePolicyVersion"):
        return size(form["PolicyDocument"]) > MOST_MANAGED_POLICY_CHARACTERS
    roles = list(iam_backends[account]["aws"].roles.values())
    role = next((it for it in roles if it.name == form.get("RoleName")), None)
    if role and form["Action"] == "PutRolePolicy":
        policies = role.policies | {form["PolicyName"]: form["PolicyDocument"]}
        return sum(map(size, policies.values())) > MOST_INLINE_POLICY_CHARACTERS
    if role and form["Action"] == "AttachRolePolicy":
        return len({*role.managed_policies, form["PolicyArn"]}) > MOST_ATTACHED_POLICIES
    return False


def exceeds_function_policy(account: str, request: Request) -> bool:
    function = lambda_backends[account]["us-east-1"].get_function(request.path.split("/")[3])
    return len(json.dumps(function.policy.statements)) + len(request.data) > MOST_FUNCTION_POLICY_BYTES


def refusal(account: str, request: Request) -> Response | None:
    service = signer(request)[1]
    if service == "s3" and len(parse_qsl(request.headers.get("x-amz-tagging", ""))) > MOST_OBJECT_TAGS:
        return Response("<Error><Code>BadRequest</Code><Message>An object takes 10 tags</Message></Error>", 400)
    if service == "iam" and exceeds_iam_limit(account, request):
        return Response("<ErrorResponse><Error><Code>LimitExceeded</Code></Error></ErrorResponse>", 409)
    adds_permission = service == "lambda" and request.method == "POST" and request.path.endswith("/policy")
    if adds_permission and exceeds_function_policy(account, request):
        return reply({"__type": "PolicyLengthExceededException", "message": "The policy exceeds 20 KB"}, 400)
    is_function = service == "lambda" and request.path.endswith(("/functions", "/configuration")) and request.data
    if is_function and len(json.dumps(json.loads(request.data).get("Environment"))) > MOST_ENVIRONMENT_BYTES:
        return reply({"__type": "InvalidParameterValueException", "message": "The environment exceeds 4 KB"}, 400)
    if operation(request) in ("CreatePipeline", "UpdatePipeline") and (
        faults := pipeline_rules.faults(operation(request), json.loads(request.data), action_types[account])
    ):
        return reply({"__type": "InvalidStructureException", "message": "; ".join(faults)}, 400)
    return None


def custom_action_types(account: str, request: Request) -> Response | None:
    """Reads the body only of a request that it answers, since moto reads the others."""
    known, name = action_types[account], operation(request)
    if name == "CreateCustomActionType":
        given = json.loads(request.data)
        if faults := list(pipeline_rules.shape_faults(pipeline_rules.input_shape(name), given, name)):
            return reply({"__type": "ValidationException", "message": "; ".join(faults)}, 400)
        known.append(
            {
                "id": {"owner": "Custom"} | {key: given[key] for key in ["category", "provider", "version"]},
                "actionConfigurationProperties": given.get("configurationProperties", []),
                "inputArtifactDetails": given["inputArtifactDetails"],
                "outputArtifactDetails": given["outputArtifactDetails"],
            }
        )
        return reply({"actionType": known[-1]})
    if name == "DeleteCustomActionType":
        named = {"owner": "Custom"} | json.loads(request.data)
        known[:] = [kind for kind in known if kind["id"] != named]
        return reply({})
    if name == "ListActionTypes":
        return reply({"actionTypes": known})
    return None


def organizations(request: Request) -> Response | None:
    """Any page of a list may be empty and still have a token. Here the first always is."""
    if signer(request)[1] != "organizations" or not operation(request).endswith("ForParent"):
        return None
    fields = json.loads(request.data)
    if "NextToken" not in fields:
        return reply({"Accounts": [], "OrganizationalUnits": [], "NextToken": AFTER_EMPTY_PAGE})
    if fields["NextToken"] == AFTER_EMPTY_PAGE:
        del fields["NextToken"]
    body = json.dumps(fields).encode()
    request.environ.update({"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))})
    return None
