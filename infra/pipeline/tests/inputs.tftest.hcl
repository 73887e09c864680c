mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
}

variables {
  name         = "infra"
  repository   = { connection_arn = "arn:aws:codeconnections:us-east-1:111122223333:connection/c", name = "acme/infra" }
  environments = [{ name = "stg" }, { name = "prod", dir = "env/prod" }]
  runner = {
    topic_arn = "arn:aws:sns:us-east-1:111122223333:infra"
    functions = {
      plan  = { name = "infra-plan", arn = "arn:aws:lambda:us-east-1:111122223333:function:infra-plan" }
      apply = { name = "infra-apply", arn = "arn:aws:lambda:us-east-1:111122223333:function:infra-apply" }
    }
  }
}

run "environments_promote_in_order" {
  command = plan

  assert {
    condition     = join(" ", aws_codepipeline.this.stage[*].name) == "Source Plan-stg Approve-stg Apply-stg Plan-prod Approve-prod Apply-prod"
    error_message = "The stages are out of order."
  }

  assert {
    condition     = [for stage in aws_codepipeline.this.stage : stage.name if length(stage.before_entry) > 0] == ["Approve-stg", "Approve-prod"]
    error_message = "Only approvals may be skipped."
  }
}

run "codecommit_with_the_custom_action_and_drift" {
  command = plan

  variables {
    repository = { name = "infra" }
    action     = "custom"
    drift      = {}
  }

  assert {
    condition     = length(aws_cloudwatch_event_rule.start) == 1 && length(aws_cloudwatch_event_rule.worker) == 4 && length(aws_cloudwatch_metric_alarm.drift) == 4
    error_message = "A rule or an alarm is missing."
  }
}

run "wrong_inputs" {
  command = plan

  variables {
    repository   = { bucket = "without-a-key" }
    environments = [{ name = "twice" }, { name = "twice" }]
    action       = "codebuild"
    drift        = { every_hours = 0 }
  }

  expect_failures = [var.repository, var.environments, var.action, var.drift]
}

run "a_request_that_is_too_long" {
  command = plan

  variables {
    environments = [{ name = "stg", vars = { long = format("%1000s", "") } }]
  }

  expect_failures = [aws_codepipeline.this]
}
