"""A drift check, and what CloudTrail and CloudWatch know of it later."""

from datetime import UTC, datetime, timedelta
from typing import Any

from ..deployment import Deployment
from ..programs import require
from .functions import summary


def check_stg(deployment: Deployment) -> Any:
    return deployment.ask("plan", "drift", "--stack", f"{deployment.name}.stg")


def drift(deployment: Deployment) -> str:
    before = check_stg(deployment)["status"]
    name = f"/{deployment.name}-stg/alerts-topic"
    deployment.client("ssm").put_parameter(Name=name, Value="changed by hand", Type="String", Overwrite=True)
    after = check_stg(deployment)["status"]
    require((before, after) == ("clean", "drifted"), f"It was {before}, and after a change by hand {after}.")
    return "It was clean, and has found a change by hand."


def changed_by(deployment: Deployment) -> str:
    def is_named() -> bool:
        checked = check_stg(deployment)
        require(checked["status"] == "drifted", checked["summary"])
        return "PutParameter" in str([it["changed_by"] for it in summary(deployment, checked)["drift"]])

    deployment.wait_for("CloudTrail to name the change", is_named, every=60)
    return "CloudTrail has named who changed the parameter."


def metrics(deployment: Deployment) -> str:
    cloudwatch = deployment.client("cloudwatch")

    def verdicts() -> float:
        now = datetime.now(UTC)
        found = cloudwatch.get_metric_statistics(
            Namespace="tfrelay",
            MetricName="Verdicts",
            Dimensions=[{"Name": "Command", "Value": "drift"}, {"Name": "Stack", "Value": f"{deployment.name}.stg"}],
            StartTime=now - timedelta(hours=12),
            EndTime=now + timedelta(minutes=1),
            Period=3600,
            Statistics=["Sum"],
        )
        return float(sum(point["Sum"] for point in found["Datapoints"]))

    count = deployment.wait_for("the metric Verdicts", verdicts)
    alarms = cloudwatch.describe_alarms(AlarmNamePrefix=f"{deployment.name}-drift-stg")["MetricAlarms"]
    states = [alarm["StateValue"] for alarm in alarms]
    require(len(states) == 2 and "ALARM" not in states, f"The alarms are {states}.")
    return f"CloudWatch has counted {count:.0f} verdicts, and both alarms are quiet."
