"""The same deployment in a VPC, with a layer and the custom action."""

from ..deployment import Deployment
from ..programs import require
from ..table import Skipped
from . import functions, pipeline


def redeploy(deployment: Deployment) -> str:
    # A second runner would take the jobs of the account's own pipelines.
    pages = deployment.client("codepipeline").get_paginator("list_action_types").paginate(actionOwnerFilter="Custom")
    is_taken = any(kind["id"]["provider"] == "tfrelay" for page in pages for kind in page["actionTypes"])
    deployment.apply(has_vpc_and_layer=True, action="lambda" if is_taken else "custom")
    return "Doctor has passed in a VPC."


def layer(deployment: Deployment) -> str:
    if deployment.image_uri:
        raise Skipped("An image takes no layers.")
    deployment.repository.set_trial("layer", "", 'hooks = { before_init = [["from-the-layer"]] }')
    functions.plan(deployment)
    return "A hook has run the layer's program."


def vpc(deployment: Deployment) -> str:
    function = deployment.client("lambda").get_function_configuration(FunctionName=f"{deployment.name}-plan")
    require(function.get("VpcConfig", {}).get("SubnetIds"), "The function is in no VPC.")
    return functions.plan_in_codebuild(deployment, "in-vpc")


def custom_action(deployment: Deployment) -> str:
    stages = deployment.client("codepipeline").get_pipeline(name=deployment.name)["pipeline"]["stages"]
    if all(action["actionTypeId"]["owner"] != "Custom" for stage in stages for action in stage["actions"]):
        raise Skipped("The account has this action type already, or the second deployment has failed.")
    return pipeline.long_apply(deployment, "custom")
