"""One execution of the pipeline, as an operator and its reviewers see it."""

from typing import Any

from .deployment import Deployment
from .programs import Refusal, require

PEOPLE = ["first-reviewer", "second-reviewer"]


class Execution:
    def __init__(self, deployment: Deployment, execution_id: str) -> None:
        self.deployment = deployment
        self.client = deployment.client("codepipeline")
        self.named = {"pipelineName": deployment.name, "pipelineExecutionId": execution_id}
        self.answered: set[tuple[str, str]] = set()

    @classmethod
    def first(cls, deployment: Deployment) -> "Execution":
        """A new pipeline starts by itself."""

        def listed() -> Any:
            answer = deployment.client("codepipeline").list_pipeline_executions(pipelineName=deployment.name)
            return answer["pipelineExecutionSummaries"]

        return cls(deployment, deployment.wait_for("the first execution", listed)[-1]["pipelineExecutionId"])

    @classmethod
    def release(cls, deployment: Deployment, environment: str) -> "Execution":
        """Releases the repository as it is now."""
        source = deployment.repository.zip()
        deployment.client("s3").put_object(Bucket=f"{deployment.name}-source", Key="source.zip", Body=source)
        flags = ["--pipeline", deployment.name, "--environment", environment, "--detach"]
        return cls(deployment, deployment.programs.tfrelay(deployment.folder, "release", *flags)["execution_id"])

    def actions(self) -> list[Any]:
        """The newest comes first."""
        of_this = {"pipelineExecutionId": self.named["pipelineExecutionId"]}
        try:
            answer = self.client.list_action_executions(pipelineName=self.deployment.name, filter=of_this)
        except self.client.exceptions.PipelineExecutionNotFoundException:
            # A new execution may not be listed yet.
            return []
        return list(answer["actionExecutionDetails"])

    def run_id(self) -> str | None:
        """That of the latest plan."""
        variables = ((action.get("output") or {}).get("outputVariables") or {} for action in self.actions())
        return next((str(found["run_id"]) for found in variables if "run_id" in found), None)

    def ending(self) -> str | None:
        try:
            status = self.client.get_pipeline_execution(**self.named)["pipelineExecution"]["status"]
        except self.client.exceptions.PipelineExecutionNotFoundException:
            return None
        return None if status in ["InProgress", "Stopping"] else str(status)

    def failure(self) -> str:
        failed = [action for action in self.actions() if action["status"] == "Failed"]
        return " ".join(f"{it['actionName']}: {it.get('output', {}).get('executionResult')}" for it in failed)

    def approve_what_waits(self) -> None:
        """Each reviewer has the reviewers' policy, and no other."""
        for action in self.actions():
            step = (action["stageName"], action["actionName"])
            is_approval = action["input"]["actionTypeId"]["category"] == "Approval"
            if not is_approval or action["status"] != "InProgress" or step in self.answered:
                continue
            earlier = sum(stage == action["stageName"] for stage, _ in self.answered)
            reviewer = self.deployment.assume("reviewer", PEOPLE[earlier])
            command = ["approve", str(self.run_id()), "--pipeline", self.deployment.name]
            try:
                self.deployment.programs.tfrelay(self.deployment.folder, *command, credentials=reviewer)
                self.answered.add(step)
            except Refusal as refusal:
                # The action is listed a moment before it can be answered.
                if refusal.code != "no_approval_waits":
                    raise

    def finish(self) -> str:
        """Gives each approval, and returns how the execution has ended."""

        def look() -> str | None:
            self.approve_what_waits()
            return self.ending()

        try:
            return str(self.deployment.wait_for("the execution to end", look))
        except Exception:
            # It would keep the next check's execution out of its stage.
            self.abandon()
            raise

    def succeed(self) -> None:
        ending = self.finish()
        require(ending == "Succeeded", f"The execution has ended as {ending}. {self.failure()}")

    def abandon(self) -> None:
        self.client.stop_pipeline_execution(abandon=True, **self.named)
