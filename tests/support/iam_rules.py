"""Judges a request by the policies that moto holds, with ministack's evaluator."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from ministack.core import iam_actions, iam_evaluator
from moto.core.utils import utcnow
from moto.iam.models import iam_backends
from moto.organizations.models import organizations_backends
from moto.s3.models import FakeKey, s3_backends
from moto.secretsmanager.models import secretsmanager_backends
from moto.sns.models import sns_backends
from moto.ssm.models import ssm_backends
from moto.sts.models import sts_backends
from werkzeug import Request, Response

REGION = "us-east-1"
# A new role can do nothing until IAM has spread its policies.
SPREADING = timedelta(seconds=10)


@dataclass
class Need:
    action: str
    resource: str
    context: dict[str, Any] = field(default_factory=dict)
    # The policy of an AWS managed key admits the whole account, so only a Deny refuses.
    is_granted_by_resource: bool = False


def signer(request: Request) -> tuple[str, str]:
    """The access key, and the service that it signed for."""
    scope = re.search(r"Credential=([^/]+)/[^/]+/[^/]+/([^/]+)/", request.headers.get("authorization", ""))
    return (scope[1], scope[2]) if scope else ("", "")


def operation(request: Request) -> str:
    return request.headers.get("x-amz-target", "").rpartition(".")[2]


def keep_body(request: Request) -> None:
    """Reads the body, and leaves it for moto to read again."""
    request.environ["wsgi.input"] = io.BytesIO(request.get_data())


def account_of(request: Request) -> str:
    """The test's own, unless the caller has assumed a role that exists in another."""
    own, access_key = request.headers.get("x-moto-account-id", ""), signer(request)[0]
    for account in list(sts_backends) if access_key.startswith("ASIA") else []:
        session = sts_backends[account]["aws"].get_assumed_role_from_access_key(access_key)
        if session and find_role(session.role_arn):
            return str(account)
    return own


def find_role(arn: str) -> Any:
    roles = iam_backends[arn.split(":")[4]]["aws"].roles
    return next((role for role in list(roles.values()) if role.arn == arn), None)


def organization_of(account: str) -> dict[str, Any]:
    management, _ = organizations_backends.master_accounts.get(account, (account, "aws"))
    organization = organizations_backends[management]["aws"].org
    return {"aws:PrincipalOrgID": organization.id} if organization else {}


def allows(account: str, role_arn: str, need: Need) -> bool:
    role = iam_backends[account]["aws"].get_role_by_arn(role_arn)
    has_spread = utcnow() >= role.create_date + SPREADING or role.path == "/people/"
    return has_spread and policies_allow(account, role_arn, need)


def policies_allow(account: str, role_arn: str, need: Need) -> bool:
    role = iam_backends[account]["aws"].get_role_by_arn(role_arn)
    versions = [version for policy in role.managed_policies.values() for version in policy.versions]
    documents = [*role.policies.values(), *(version.document for version in versions if version.is_default)]
    if need.is_granted_by_resource:
        documents.append(json.dumps({"Statement": [{"Effect": "Allow", "Action": need.action, "Resource": "*"}]}))
    context = iam_evaluator.EvalContext(
        principal_arn=role_arn,
        principal_type="AssumedRole",
        principal_account=account,
        action=need.action,
        resource_arn=need.resource,
        region=REGION,
        secure_transport=True,
        service_context={key.lower(): value for key, value in (need.context | organization_of(account)).items()},
    )
    verdict = iam_evaluator.evaluate(context, [iam_evaluator.parse_policy_document(text) for text in documents])
    if bucket := need.resource.startswith("arn:aws:s3:::") and find_bucket(account, need.resource[13:]):
        # The evaluator knows no policy variables.
        policy = bucket.policy and json.loads(bucket.policy.replace(b"${aws:PrincipalAccount}", account.encode()))
        verdict = iam_evaluator.combine_resource_policy(verdict, context, policy, bucket.account_id)
    if need.action.startswith("sts:"):
        other = find_role(need.resource)
        if not other or not iam_evaluator.evaluate_trust_policy(other.assume_role_policy_document, role_arn, context):
            return False
    return verdict.decision == "Allow"


def denial(account: str, request: Request) -> Response | None:
    """Only roles are judged. Any other key is the deployer's, who may do anything."""
    access_key, service = signer(request)
    session = sts_backends[account]["aws"].get_assumed_role_from_access_key(access_key)
    role_arn = request.headers["x-judge"] or (session and session.role_arn)
    if not role_arn:
        return None
    for need in needs(account, service, request):
        if not allows(account, role_arn, need):
            message = f"{role_arn} is not authorized to perform {need.action} on {need.resource}"
            status, headers, body = iam_actions.access_denied_response(
                service, need.action, role_arn, "request", message=message, resource_arn=need.resource
            )
            return Response(body, status, {**headers, "x-denied": message})
    return None


def needs(account: str, service: str, request: Request) -> Iterator[Need]:
    """What the request needs, and what the service then does in the caller's name."""
    body, headers = request.get_data(), {name.lower(): value for name, value in request.headers}
    fields = json.loads(body) if body.startswith(b"{") else {}
    if service == "codepipeline":
        yield pipeline_need(account, operation(request), fields)
        return
    if service == "states":
        yield Need(f"states:{operation(request)}", fields.get("stateMachineArn") or fields["executionArn"])
        return
    if service == "monitoring" and "/operation/" in request.path:
        yield Need(f"cloudwatch:{request.path.rpartition('/')[2]}", "*")
        return
    if service == "organizations":
        yield Need(f"organizations:{operation(request)}", "*")
        return
    if service == "lambda" and "/account-settings" in request.path:
        yield Need("lambda:GetAccountSettings", "*")
        return
    parameters = request.values.to_dict(flat=False)
    facts = (service, request.method, request.path, headers, body, parameters)
    action = iam_actions.extract_iam_action(*facts)
    assert action, f"no IAM action is known for {request.method} {request.path} of {service}"
    if action == "sts:GetCallerIdentity":
        return
    need = Need(action, iam_actions.extract_resource_arn(*facts, REGION, account))
    if service == "s3":
        yield from s3_needs(account, need, request)
    elif action == "sts:AssumeRole":
        extras = {"SourceIdentity": "sts:SetSourceIdentity", "Tags.member.1.Key": "sts:TagSession"}
        yield from (Need(extra, need.resource) for name, extra in extras.items() if name in parameters)
    elif action == "codebuild:StartBuild":
        names = [variable["name"] for variable in fields.get("environmentVariablesOverride", [])]
        need.context = {"codebuild:environment.environmentVariables.name": names}
        if "buildspecOverride" in fields:
            need.context["codebuild:source.buildspec"] = fields["buildspecOverride"]
    elif action == "codebuild:BatchGetBuilds":
        need.resource = f"arn:aws:codebuild:{REGION}:{account}:project/{fields['ids'][0].split(':')[0]}"
    elif action == "ssm:GetParameter":
        if fields["Name"].startswith("arn:"):
            need.resource = fields["Name"]
        yield from parameter_needs(account, need, fields)
    elif action == "dynamodb:GetItem":
        need.context = {"dynamodb:LeadingKeys": [value for typed in fields["Key"].values() for value in typed.values()]}
    elif action == "secretsmanager:GetSecretValue":
        secret = secretsmanager_backends[account][REGION].secrets.get(fields["SecretId"])
        if secret:
            need.resource = secret.arn
            yield from key_needs(service, getattr(secret, "kms_key_id", None), ["Decrypt"])
    elif action == "sns:Publish":
        key = sns_backends[account][REGION].get_topic(need.resource).kms_master_key_id
        yield from key_needs(service, key, ["GenerateDataKey", "Decrypt"])
    yield need


def parameter_needs(account: str, need: Need, fields: dict[str, Any]) -> Iterator[Need]:
    name = fields["Name"].rpartition(":parameter")[2]
    parameter = ssm_backends[account][REGION].get_parameter(name)
    if parameter and parameter.parameter_type == "SecureString" and fields.get("WithDecryption"):
        context = {
            "kms:ViaService": f"ssm.{REGION}.amazonaws.com",
            "kms:EncryptionContext:PARAMETER_ARN": need.resource,
        }
        yield Need("kms:Decrypt", f"arn:aws:kms:{REGION}:{account}:key/aws-ssm", context, is_granted_by_resource=True)


def pipeline_need(account: str, name: str, fields: dict[str, Any]) -> Need:
    if kind := fields.get("actionTypeId"):
        path = "actiontype:{owner}/{category}/{provider}/{version}".format(**kind)
    else:
        path = "/".join(fields[part] for part in ["name", "pipelineName", "stageName", "actionName"] if part in fields)
    return Need(f"codepipeline:{name}", f"arn:aws:codepipeline:{REGION}:{account}:{path}" if path else "*")


def find_bucket(account: str, path: str) -> Any:
    name = path.partition("/")[0]
    _, owner = s3_backends.bucket_accounts.get(name, ("aws", account))
    return s3_backends[owner]["aws"].buckets.get(name)


def s3_needs(account: str, need: Need, request: Request) -> Iterator[Need]:
    given = {name: request.headers.get(name) for name in ["if-none-match", "x-amz-server-side-encryption"]}
    need.context = {
        f"s3:{name}": value for name, value in (given | {"prefix": request.args.get("prefix")}).items() if value
    }
    name, _, key = request.path[1:].partition("/")
    bucket, of_object = find_bucket(account, name), {"kms:EncryptionContext:aws:s3:arn": need.resource}
    if not bucket:
        return
    if need.action == "s3:GetObject":
        found = latest if isinstance(latest := bucket.keys.get(key), FakeKey) else None
        # Without it, a missing object is a denial.
        if not found:
            yield Need("s3:ListBucket", bucket.arn)
        yield from key_needs("s3", found.kms_key_id if found else None, ["Decrypt"], of_object)
    elif need.action == "s3:PutObject":
        default = re.search(r"arn:aws:kms:[\w:/-]+", json.dumps(bucket.encryption))
        key_arn = request.headers.get("x-amz-server-side-encryption-aws-kms-key-id") or (default and default[0])
        yield from key_needs("s3", key_arn, ["GenerateDataKey"], of_object)
        if "if-match" in request.headers:
            yield Need("s3:GetObject", need.resource)
        if "x-amz-tagging" in request.headers:
            yield Need("s3:PutObjectTagging", need.resource)


def key_needs(service: str, key: str | None, actions: list[str], context: dict[str, str] | None = None) -> list[Need]:
    """AWS's own keys serve the whole account."""
    if not key or not key.startswith("arn:"):
        return []
    via = {"kms:ViaService": f"{service}.{REGION}.amazonaws.com"}
    return [Need(f"kms:{action}", key, via | (context or {})) for action in actions]
