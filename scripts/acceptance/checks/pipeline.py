"""What needs CodePipeline."""

from typing import Any

from ..deployment import Deployment
from ..execution import PEOPLE, Execution
from ..programs import require
from ..repository import ENVIRONMENTS, SLEEPS, sleeps_in_turn


def history(deployment: Deployment, environment: str) -> list[Any]:
    return list(deployment.ask("plan", "history", "--stack", f"{deployment.name}.{environment}")["runs"])


def release(deployment: Deployment) -> str:
    Execution.first(deployment).succeed()
    for environment in ENVIRONMENTS:
        deployment.client("ssm").get_parameter(Name=f"/{deployment.name}-{environment}/alerts-topic")
    return "Both environments were approved with the reviewers' policy, and applied."


def approvers(deployment: Deployment) -> str:
    people = [arn.rpartition("/")[2] for arn in history(deployment, "prod")[0]["approved_by"]]
    require(sorted(people) == PEOPLE, f"The history names {people}.")
    return "The history names both people."


def own_action(deployment: Deployment) -> str:
    statuses = [it["status"] for it in Execution.first(deployment).actions() if it["actionName"] == "Smoke"]
    require(statuses == ["Succeeded"], f"The action's statuses are {statuses}.")
    return "A CodeBuild action has run after the apply."


def one_environment(deployment: Deployment) -> str:
    deployment.repository.set_log_days(14)
    Execution.release(deployment, "stg").succeed()
    applies = [len(history(deployment, environment)) for environment in ENVIRONMENTS]
    require(applies == [2, 1], f"stg and prod have had {applies} applies.")
    return "stg was released, and prod was skipped."


def release_sleeps(deployment: Deployment, state: str) -> Execution:
    """Together they last a third longer than an invocation."""
    deployment.repository.set_trial(state, sleeps_in_turn(deployment.timeout // 15))
    return Execution.release(deployment, "trial")


def long_apply(deployment: Deployment, state: str = "long") -> str:
    release_sleeps(deployment, state).succeed()
    added = history(deployment, "trial")[0]["counts"]["add"]
    require(added == SLEEPS, f"It has added {added} resources.")
    return f"An apply of {SLEEPS * (deployment.timeout // 15)} s went on past the timeout of {deployment.timeout} s."


def wait_until_applying(deployment: Deployment, execution: Execution) -> str:
    run_id = str(deployment.wait_for("the plan", lambda: execution.run_id() or execution.ending()))
    require(not execution.ending(), f"The execution has ended. {execution.failure()}")

    def steps_in_flight() -> Any:
        return deployment.ask("plan", "status", run_id).get("progress", {}).get("in_flight")

    deployment.wait_for("the apply's first step", steps_in_flight)
    return run_id


def require_cancelled(deployment: Deployment, run_id: str) -> str:
    def ended() -> list[Any]:
        return [run for run in history(deployment, "trial") if run["run_id"] == run_id]

    run = deployment.wait_for("the apply to end", ended)[0]
    require(run["status"] == "cancelled", f"The apply has ended as {run['status']}.")
    listed = deployment.client("s3").list_objects_v2(Bucket=f"{deployment.name}-state")["Contents"]
    require(not any(it["Key"].endswith(".tflock") for it in listed), "A lock is left.")
    return f"It has stopped after {run['counts']['add']} of {SLEEPS} steps, and left no lock."


def cancel(deployment: Deployment) -> str:
    execution = release_sleeps(deployment, "cancelled")
    run_id = wait_until_applying(deployment, execution)
    deployment.ask("apply", "cancel", run_id)
    require(execution.finish() == "Failed", "The execution has not failed.")
    return require_cancelled(deployment, run_id)


def abandon(deployment: Deployment) -> str:
    execution = release_sleeps(deployment, "abandoned")
    run_id = wait_until_applying(deployment, execution)
    execution.abandon()
    return require_cancelled(deployment, run_id)


def kill(deployment: Deployment) -> str:
    """The kernel sends the same signal when memory runs out."""
    deployment.repository.set_trial("killed", "", 'hooks = { before_init = [["sh", "-c", "kill -KILL $PPID"]] }')
    execution = Execution.release(deployment, "trial")
    execution.finish()
    require("killed: " in execution.failure(), f"The job's answer is: {execution.failure()}")
    return "The failure function has answered the job."
