"""The checks, in the order that they run. Each returns what it has seen, or raises."""

from collections.abc import Callable
from functools import partial

from ..deployment import Deployment
from . import drift, functions, pipeline, variants

CHECKS: list[Callable[[Deployment], str]] = [
    Deployment.deploy,
    pipeline.release,
    pipeline.approvers,
    pipeline.own_action,
    pipeline.one_environment,
    drift.drift,
    functions.data_denied,
    functions.preflight,
    functions.warm,
    pipeline.long_apply,
    pipeline.cancel,
    pipeline.abandon,
    pipeline.kill,
    functions.workers,
    functions.alarm,
    functions.apply_in_codebuild,
    functions.build_overrides,
    functions.plan_in_codebuild,
    # CloudTrail and CloudWatch have had their time by now.
    drift.changed_by,
    drift.metrics,
    variants.redeploy,
    variants.layer,
    variants.vpc,
    variants.custom_action,
]


def in_order(deployment: Deployment) -> list[tuple[str, Callable[[], str]]]:
    return [(check.__name__, partial(check, deployment)) for check in CHECKS]
