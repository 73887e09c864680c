"""What CreatePipeline refuses: the limits in botocore's model, and the rules of AWS's structure reference."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import botocore.session

Json = dict[str, Any]
MOST_STAGES, MOST_ACTIONS_A_STAGE, MOST_ACTIONS, MOST_TAGS, LONGEST_CUSTOM_DATA = 50, 100, 1000, 50, 500
MOST_PARALLEL_ACTIONS = 5
BUILT_IN_NAMESPACES = {"codepipeline", "variables"}


class ActionType(NamedTuple):
    inputs: range
    outputs: range
    required: set[str]
    optional: set[str]


NONE, ONE, UP_TO_FIVE = range(1), range(1, 2), range(6)
# By category, owner, provider and version. Others are refused, since the stand-in could not run them.
AWS_ACTIONS = {
    ("Source", "AWS", "S3", "1"): ActionType(
        NONE, ONE, {"S3Bucket", "S3ObjectKey"}, {"PollForSourceChanges", "AllowOverrideForS3ObjectKey"}
    ),
    ("Source", "AWS", "CodeCommit", "1"): ActionType(
        NONE, ONE, {"RepositoryName", "BranchName"}, {"PollForSourceChanges", "OutputArtifactFormat"}
    ),
    ("Source", "AWS", "CodeStarSourceConnection", "1"): ActionType(
        NONE, ONE, {"ConnectionArn", "FullRepositoryId", "BranchName"}, {"DetectChanges", "OutputArtifactFormat"}
    ),
    ("Invoke", "AWS", "Lambda", "1"): ActionType(UP_TO_FIVE, UP_TO_FIVE, {"FunctionName"}, {"UserParameters"}),
    ("Test", "AWS", "CodeBuild", "1"): ActionType(
        range(1, 6), UP_TO_FIVE, {"ProjectName"}, {"PrimarySource", "EnvironmentVariables"}
    ),
    ("Approval", "AWS", "Manual", "1"): ActionType(
        NONE, NONE, set(), {"CustomData", "ExternalEntityLink", "NotificationArn"}
    ),
}


@functools.cache
def input_shape(operation: str) -> Any:
    session = botocore.session.get_session()  # type: ignore[no-untyped-call]
    return session.get_service_model("codepipeline").operation_model(operation).input_shape


def faults(operation: str, request: Json, custom_types: list[Json]) -> list[str]:
    if malformed := list(shape_faults(input_shape(operation), request, "request")):
        return malformed
    known = AWS_ACTIONS | {type_key(kind["id"]): custom_type(kind) for kind in custom_types}
    found = [*pipeline_faults(request["pipeline"]), *order_faults(request["pipeline"])]
    for stage in request["pipeline"]["stages"]:
        found += stage_faults(stage)
        found += [f"{action['name']}: {fault}" for action in stage["actions"] for fault in action_faults(action, known)]
    return found + ["too many tags"] * (len(request.get("tags", [])) > MOST_TAGS)


def shape_faults(shape: Any, value: Any, path: str) -> Iterator[str]:
    """botocore's own validator leaves out maximums, patterns and enums."""
    rules = shape.metadata
    size = value if shape.type_name == "integer" else 0 if shape.type_name == "boolean" else len(value)
    if not rules.get("min", size) <= size <= rules.get("max", size):
        yield f"{path} is outside its limits"
    if "pattern" in rules and not re.fullmatch(rules["pattern"], value, re.DOTALL):
        yield f"{path} does not match {rules['pattern']}"
    if "enum" in rules and value not in rules["enum"]:
        yield f"{path} is not one of {rules['enum']}"
    if shape.type_name == "structure":
        yield from (f"{path}.{name} is required" for name in shape.required_members if name not in value)
        for name in value.keys() & shape.members.keys():
            yield from shape_faults(shape.members[name], value[name], f"{path}.{name}")
    elif shape.type_name == "list":
        for item in value:
            yield from shape_faults(shape.member, item, f"{path}[]")
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from shape_faults(shape.key, key, f"{path}'s key")
            yield from shape_faults(shape.value, item, f"{path}.{key}")


def type_key(kind: Json) -> tuple[str, str, str, str]:
    return kind["category"], kind["owner"], kind["provider"], kind["version"]


def custom_type(kind: Json) -> ActionType:
    inputs, outputs = (
        range(kind[side]["minimumCount"], kind[side]["maximumCount"] + 1)
        for side in ["inputArtifactDetails", "outputArtifactDetails"]
    )
    properties = kind["actionConfigurationProperties"]
    required = {item["name"] for item in properties if item["required"]}
    return ActionType(inputs, outputs, required, {item["name"] for item in properties} - required)


def repeats(what: str, names: Iterable[str]) -> list[str]:
    return [f"the {what} {name} is not unique" for name, count in Counter(names).items() if count > 1]


def artifacts(action: Json, side: str) -> list[str]:
    return [artifact["name"] for artifact in action.get(f"{side}Artifacts", [])]


def is_source(action: Json) -> bool:
    return bool(action["actionTypeId"]["category"] == "Source")


def pipeline_faults(pipeline: Json) -> Iterator[str]:
    stages = pipeline["stages"]
    actions = [action for stage in stages for action in stage["actions"]]
    if not 2 <= len(stages) <= MOST_STAGES or len(actions) > MOST_ACTIONS:
        yield f"a pipeline has 2 to {MOST_STAGES} stages and at most {MOST_ACTIONS} actions"
    if ("artifactStore" in pipeline) == ("artifactStores" in pipeline):
        yield "a pipeline has either artifactStore or artifactStores"
    if any(is_source(action) != (at == 0) for at, stage in enumerate(stages) for action in stage["actions"]):
        yield "the first stage has only source actions, and no other stage has any"
    has_conditions = any(stage.keys() & {"beforeEntry", "onSuccess", "onFailure"} for stage in stages)
    is_superseded = pipeline.get("executionMode", "SUPERSEDED") == "SUPERSEDED"
    needs_v2 = has_conditions or not is_superseded or pipeline.get("variables") or pipeline.get("triggers")
    if needs_v2 and pipeline.get("pipelineType") != "V2":
        yield "conditions, variables, triggers and this execution mode need a V2 pipeline"
    orders = Counter((stage["name"], it.get("runOrder", 1)) for stage in stages for it in stage["actions"])
    if pipeline.get("executionMode") == "PARALLEL" and max(orders.values()) > MOST_PARALLEL_ACTIONS:
        yield f"an execution in PARALLEL mode runs {MOST_PARALLEL_ACTIONS} actions at once"
    connections = [it["name"] for it in actions if it["actionTypeId"]["provider"] == "CodeStarSourceConnection"]
    if any(it["gitConfiguration"]["sourceActionName"] not in connections for it in pipeline.get("triggers", [])):
        yield "a trigger needs a connection's source action"
    outputs = [name for action in actions for name in artifacts(action, "output")]
    namespaces = [action["namespace"] for action in actions if "namespace" in action]
    yield from repeats("stage", (stage["name"] for stage in stages))
    yield from repeats("output artifact", outputs)
    yield from repeats("namespace", [*namespaces, *BUILT_IN_NAMESPACES])
    yield from (f"the namespace {name} is an artifact's name" for name in namespaces if name in outputs)


def order_faults(pipeline: Json) -> Iterator[str]:
    """An artifact or a variable must come from an earlier stage, or from a lower runOrder."""
    stages = list(enumerate(pipeline["stages"]))
    placed = [((at, action.get("runOrder", 1)), action) for at, stage in stages for action in stage["actions"]]
    entry_rules = [((at, 0), rule) for at, stage in stages for _, rule in rules_of(stage, "beforeEntry")]
    for place, user in placed + entry_rules:
        earlier = [action for other, action in placed if other < place]
        made = {name for action in earlier for name in artifacts(action, "output")}
        yield from (f"no earlier action makes {name}" for name in artifacts(user, "input") if name not in made)
        namespaces = {action.get("namespace") for action in earlier} | (BUILT_IN_NAMESPACES if place[0] else set())
        for value in user.get("configuration", {}).values():
            for reference in re.findall(r"#\{([^}]*)\}", value):
                parts = re.fullmatch(r"([\w@-]+)\.[\w@-]+", reference)
                if not parts or parts[1] not in namespaces:
                    yield f"no earlier action gives the variable {reference}"


def rules_of(stage: Json, moment: str) -> list[tuple[str, Json]]:
    conditions = stage.get(moment, {}).get("conditions", [])
    return [(condition.get("result"), rule) for condition in conditions for rule in condition.get("rules", [])]


def stage_faults(stage: Json) -> Iterator[str]:
    if not 1 <= len(stage["actions"]) <= MOST_ACTIONS_A_STAGE:
        yield f"a stage has 1 to {MOST_ACTIONS_A_STAGE} actions"
    yield from repeats("action", (action["name"] for action in stage["actions"]))
    results = {"beforeEntry": {"FAIL", "SKIP"}, "onSuccess": {"FAIL", "ROLLBACK"}, "onFailure": {"ROLLBACK"}}
    for moment, possible in results.items():
        yield from repeats("rule", (rule["name"] for _, rule in rules_of(stage, moment)))
        for result, rule in rules_of(stage, moment):
            provider, settings = rule["ruleTypeId"]["provider"], rule.get("configuration", {})
            if result not in possible:
                yield f"{moment} cannot {result}"
            if result == "SKIP" and provider not in ("VariableCheck", "LambdaInvoke"):
                yield f"{provider} cannot SKIP"
            if provider == "VariableCheck":
                if settings.keys() != {"Variable", "Operator", "Value"}:
                    yield "VariableCheck takes Variable, Operator and Value"
                elif settings["Operator"] not in ("EQ", "NE", "CONTAINS", "MATCHES"):
                    yield f"{settings['Operator']} is no operator"


def action_faults(action: Json, known: dict[tuple[str, str, str, str], ActionType]) -> Iterator[str]:
    kind, settings = known.get(type_key(action["actionTypeId"])), action.get("configuration", {})
    if not kind:
        yield "its action type does not exist"
        return
    if len(artifacts(action, "input")) not in kind.inputs or len(artifacts(action, "output")) not in kind.outputs:
        yield "its type takes another number of artifacts"
    yield from (f"{key} is required" for key in kind.required - settings.keys())
    yield from (f"{key} is not a key of its type" for key in settings.keys() - kind.required - kind.optional)
    is_build = action["actionTypeId"]["provider"] == "CodeBuild"
    if is_build and len(artifacts(action, "input")) > 1 and "PrimarySource" not in settings:
        yield "PrimarySource is required with several inputs"
    if "timeoutInMinutes" in action and action["actionTypeId"]["category"] != "Approval":
        yield "only an approval takes a timeout"
    if len(settings.get("CustomData", "")) > LONGEST_CUSTOM_DATA:
        yield "CustomData is too long"
    if action.get("region", "us-east-1") != "us-east-1":
        yield "an action in another region needs an artifact store there"
