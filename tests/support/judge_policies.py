"""Has ministack's IAM evaluator judge calls. Reads them as JSON on stdin, and prints each decision."""

import json
import sys

from ministack.core.iam_evaluator import EvalContext, evaluate, parse_policy_document

for call in json.load(sys.stdin):
    context = EvalContext(
        principal_arn=call["role"],
        principal_type="AssumedRole",
        principal_account=call["role"].split(":")[4],
        action=call["action"],
        resource_arn=call["resource"],
        region="us-east-1",
        service_context={key.lower(): value for key, value in call["context"].items()},
    )
    print(evaluate(context, [parse_policy_document(policy) for policy in call["policies"]]).decision)
