mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
}

variables {
  name         = "infra"
  repository   = { connection_arn = "arn:aws:codeconnections:us-east-1:111122223333:connection/c", name = "acme/infra" }
  environments = [{ name = "stg" }, { name = "prod", dir = "env/prod", skip_approval_without_changes = true }]
  runner = {
    bucket    = "store"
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
    condition     = join(" ", aws_codepipeline.this.stage[*].name) == "Source Deploy-stg Plan-prod Approve-prod Apply-prod"
    error_message = "The stages are out of order."
  }

  assert {
    condition     = join(" ", [for stage in aws_codepipeline.this.stage : join("+", try(stage.before_entry[0].condition[0].rule[*].name, ["none"]))]) == "none IsChosen none HasChanges+IsChosen IsChosen"
    error_message = "An apply must be skipped whenever its approval is skipped for another environment, and never otherwise."
  }
}

run "approval_is_asked_always_when_risky_or_never" {
  command = plan

  variables {
    environments = [{ name = "dev", approval = "never" }, { name = "stg", approval = "Risky" }, { name = "prod", approval = null }]
  }

  assert {
    condition     = join(" ", [for stage in aws_codepipeline.this.stage : "${stage.name}:${length(stage.action)}"]) == "Source:1 Deploy-dev:2 Plan-stg:1 Approve-stg:1 Apply-stg:1 Deploy-prod:3"
    error_message = "An approval is missing, or one too many."
  }

  assert {
    condition     = [for name, commands in local.parameters : name if strcontains(commands.apply, "\"risky\":\"#{plan_${name}.risky}\"")] == ["stg"]
    error_message = "Apply must be told the variable that skipped its approval."
  }
}

run "two_approvers_are_asked_in_turn_and_apply_is_told" {
  command = plan

  variables {
    environments = [{ name = "prod", approvers = 2, deploy_hours = ["mon-fri 09:00-17:00"], time_zone = "Europe/Paris" }]
  }

  assert {
    condition     = join(" ", aws_codepipeline.this.stage[1].action[*].name) == "Plan Approve Approve.2 Apply"
    error_message = "An approval is missing."
  }

  assert {
    condition     = jsondecode(aws_s3_object.settings["infra.prod.apply"].content) == { approvers = 2, deploy_hours = ["mon-fri 09:00-17:00"], time_zone = "Europe/Paris", pipeline = "infra" }
    error_message = "Apply cannot check what it is not told."
  }
}

run "approvers_who_are_never_asked_are_refused" {
  command = plan

  variables {
    environments = [{ name = "prod", approvers = 2, approval = "never" }]
  }

  expect_failures = [var.environments]
}

run "only_a_waiting_approval_keeps_a_function_warm" {
  command = plan

  assert {
    condition     = join(" ", [for name, target in aws_cloudwatch_event_target.warm : "${name}:${length(jsondecode(target.input))}"]) == "schedule-apply:2 start-apply:1 start-plan:1"
    error_message = "The schedule must name the pipeline, and a start must not."
  }
}

run "keep_warm_keeps_both_functions_warm" {
  command = plan

  variables {
    keep_warm = true
  }

  assert {
    condition     = join(" ", [for name, target in aws_cloudwatch_event_target.warm : "${name}:${length(jsondecode(target.input))}"]) == "schedule-apply:1 schedule-plan:1 start-apply:1 start-plan:1"
    error_message = "The schedule must warm both, whatever the pipeline does."
  }
}

run "a_misspelt_approval_is_refused" {
  command = plan

  variables {
    environments = [{ name = "prod", approval = "riskey" }]
  }

  expect_failures = [var.environments]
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

  assert {
    condition     = !contains(values(aws_cloudwatch_metric_alarm.drift)[*].treat_missing_data, "breaching") && length(aws_cloudwatch_metric_alarm.drift["stg-stopped"].insufficient_data_actions) == 1 && aws_cloudwatch_metric_alarm.drift["stg-stopped"].metric_name == "Verdicts"
    error_message = "An alarm would go off before the first check, or none when the checks stop."
  }
}

run "an_environments_fields_reach_its_requests" {
  command = plan

  variables {
    environments = [{
      name      = "prod", workspace = "blue", protect = ["module.db"], max_destroy = 0, vars = { size = 3, zones = ["a"] }
      env       = { A = "b" }, secrets = { TOKEN = "ssm:/token" }, apply = { runner = "codebuild" }
      request   = jsonencode({ destroy = false })
      var_files = null, backend_config = { key = "#{variables.key}" }
    }]
  }

  assert {
    condition = [for action in aws_codepipeline.this.stage[1].action : jsondecode(action.configuration.UserParameters) if action.provider == "Lambda"] == [
      { command = "plan", settings = "infra.prod.plan", stack = "infra.prod", backend_config = { key = "#{variables.key}" }, release_options = "#{variables.options}" },
      { command = "apply", settings = "infra.prod.apply", digest = "#{plan_prod.digest}", has_changes = "#{plan_prod.has_changes}", execution_id = "#{codepipeline.PipelineExecutionId}" },
    ]
    error_message = "An action holds its stack and the pipeline's variables, and no more."
  }

  assert {
    condition = [for command in ["plan", "apply"] : jsondecode(aws_s3_object.settings["infra.prod.${command}"].content)] == [
      {
        workspace = "blue", protect = ["module.db"], max_destroy = 0, vars = { size = "3", zones = ["a"] }
        env       = { A = "b" }, secrets = { TOKEN = "ssm:/token" }, destroy = false, stack = "infra.prod"
      },
      { protect = ["module.db"], max_destroy = 0, runner = "codebuild", pipeline = "infra" },
    ]
    error_message = "A field was dropped or changed."
  }
}

run "misspelt_keys" {
  command = plan

  variables {
    repository   = { name = "infra", brnach = "release" }
    environments = [{ name = "prod", protcet = ["module.db"] }]
    drift        = { every = 1 }
  }

  expect_failures = [var.repository, var.environments, var.drift]
}

run "a_misspelt_key_of_apply" {
  command = plan

  variables {
    environments = [{ name = "prod", apply = { has_changes = true } }]
  }

  expect_failures = [var.environments]
}

run "a_value_of_the_wrong_kind" {
  command = plan

  variables {
    environments = [{ name = "prod", max_destroy = "none" }]
  }

  expect_failures = [var.environments]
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

run "a_plan_role_in_another_account_alone" {
  command = plan

  variables {
    environments = [{ name = "prod", plan_role_arn = "arn:aws:iam::444455556666:role/read" }]
  }

  expect_failures = [aws_codepipeline.this]
}

run "a_fleet_of_500_accounts_fits_its_actions" {
  command = plan

  variables {
    drift = {}
    environments = [{ name = "all", fleet = {
      accounts  = [for number in range(500) : format("%012d", number)]
      role_name = { plan = "read", apply = "write" }
      waves     = [1, "10%"]
    } }]
  }

  assert {
    condition     = [for command in ["plan", "apply", "drift"] : jsondecode(aws_s3_object.settings["infra.all.${command}"].content).fleet.role_name] == ["read", "write", "read"]
    error_message = "An action has the other's role."
  }

  assert {
    condition     = length(jsondecode(aws_s3_object.settings["infra.all.plan"].content).fleet.accounts) == 500
    error_message = "An account was dropped."
  }
}

run "a_misspelt_key_of_a_fleet" {
  command = plan

  variables {
    environments = [{ name = "all", fleet = { region = ["eu-west-1"] } }]
  }

  expect_failures = [var.environments]
}

run "a_field_with_a_variable_that_is_too_long" {
  command = plan

  variables {
    environments = [{ name = "stg", vars = { long = format("%1000s", "#{variables.size}") } }]
  }

  expect_failures = [aws_codepipeline.this]
}

run "a_tree_plans_and_applies_with_roles_of_its_own" {
  command = plan

  variables {
    environments = [{
      name      = "all"
      units     = ["**"]
      only      = "changed"
      role_arns = { "prod/**" = { plan = "arn:aws:iam::444455556666:role/read", apply = "arn:aws:iam::444455556666:role/write" } }
    }]
  }

  assert {
    condition     = [for side in ["plan", "apply"] : local.requests.all[side].role_arns["prod/**"]] == ["arn:aws:iam::444455556666:role/read", "arn:aws:iam::444455556666:role/write"]
    error_message = "An action has the other's role."
  }
}

run "a_units_roles_are_in_one_account" {
  command = plan

  variables {
    environments = [{ name = "all", role_arns = { a = { plan = "arn:aws:iam::444455556666:role/read", apply = "arn:aws:iam::111122223333:role/write" } } }]
  }

  expect_failures = [aws_codepipeline.this]
}

run "a_units_roles_are_a_pair" {
  command = plan

  variables {
    environments = [{ name = "all", role_arns = { a = { plan = "arn:aws:iam::444455556666:role/read" } } }]
  }

  expect_failures = [var.environments]
}

run "own_actions_surround_the_apply_and_may_be_started" {
  command = plan

  variables {
    environments = [{
      name         = "stg"
      approval     = "risky"
      before_apply = [{ name = "Backup", provider = "StepFunctions", configuration = { StateMachineArn = "arn:aws:states:us-east-1:111122223333:stateMachine:backup" } }]
      after_apply = [
        { name = "Smoke", provider = "CodeBuild", configuration = { ProjectName = "smoke" } },
        { name = "Tell", provider = "Lambda", configuration = { FunctionName = "tell" } },
        { name = "Roll", provider = "ECS", category = "Deploy", role_arn = "arn:aws:iam::111122223333:role/ecs", input_artifacts = ["source"] },
      ]
    }, { name = "prod" }]
  }

  assert {
    condition     = join(" ", [for action in aws_codepipeline.this.stage[3].action : "${action.name}:${action.category}:${join("+", action.input_artifacts)}"]) == "Backup:Invoke: Apply:Invoke:plan-stg Smoke:Test:source+apply-stg Tell:Invoke:source+apply-stg Roll:Deploy:source"
    error_message = "The actions are out of order, or have the wrong inputs."
  }

  assert {
    condition     = join(" ", [for grant in local.own_grants : basename(replace(one(grant[1]), ":", "/"))]) == "smoke backup * ecs" && endswith(one(local.own_functions), ":function:tell")
    error_message = "The pipeline's role cannot start an action."
  }
}

run "an_own_action_is_no_approval" {
  command = plan

  variables {
    environments = [{ name = "stg", before_apply = [{ name = "Ask", provider = "Manual", category = "Approval", role_arn = "arn:aws:iam::111122223333:role/r" }] }]
  }

  expect_failures = [var.environments]
}

run "an_own_action_names_what_it_starts" {
  command = plan

  variables {
    environments = [{ name = "stg", after_apply = [{ name = "Smoke", provider = "CodeBuild", configuration = { Project = "smoke" } }] }]
  }

  expect_failures = [var.environments]
}

run "an_own_action_has_a_name_of_its_own" {
  command = plan

  variables {
    environments = [{ name = "stg", after_apply = [{ name = "Apply", provider = "Lambda", configuration = { FunctionName = "f" } }] }]
  }

  expect_failures = [var.environments]
}
