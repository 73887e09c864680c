mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
}

variables {
  name          = "infra"
  repository    = { connection_arn = "arn:aws:codeconnections:us-east-1:111122223333:connection/c", name = "acme/infra" }
  environments  = [{ name = "stg", dir = "env/stg" }, { name = "prod", plan_role_arn = "arn:aws:iam::111122223333:role/both" }]
  pull_requests = { token_secret_arn = "arn:aws:secretsmanager:us-east-1:111122223333:secret:token-a1B2c3", environments = ["stg"] }
  runner = {
    bucket    = "store"
    topic_arn = "arn:aws:sns:us-east-1:111122223333:infra"
    functions = {
      plan  = { name = "infra-plan", arn = "arn:aws:lambda:us-east-1:111122223333:function:infra-plan" }
      apply = { name = "infra-apply", arn = "arn:aws:lambda:us-east-1:111122223333:function:infra-apply" }
    }
    for_previews = {
      package_key          = null, image_uri = "111122223333.dkr.ecr.us-east-1.amazonaws.com/tfrelay:1", image_repositories = []
      architecture         = "arm64", sizing = { memory = 3008, storage = 10240, timeout = 900 }, layers = [], environment_variables = {}
      vpc                  = { subnet_ids = ["s"], security_group_ids = ["g"] }, network_actions = [], fleet_actions = [], retention_days = 365, run_doctor = true
      role_path            = "/tfrelay/infra/", role_names = { plan = "infra-plan" }, plan_policy_arns = [], state_arns = null
      assume_policy_arns   = [], apply_role_arns = ["arn:aws:iam::111122223333:role/both"]
      failure_function_arn = "arn:aws:lambda:us-east-1:111122223333:function:infra-failure"
    }
  }
}

run "only_the_listed_environments_are_previewed" {
  command = plan

  assert {
    condition = [for action in aws_codepipeline.pull_requests[0].stage[1].action : jsondecode(action.configuration.UserParameters)] == [
      { command = "preview_pull_request", stack = "infra.stg", settings = "infra.stg.plan", pull_request = "#{pr.PullRequestId}", commit = "#{pr.CommitId}" },
    ]
    error_message = "A field was dropped or changed."
  }

  assert {
    condition     = [for name, function in aws_lambda_function.pull_requests : name if length(function.vpc_config) > 0] == ["preview"]
    error_message = "Only the preview function belongs in the runner's VPC."
  }
}

run "five_previews_run_at_once" {
  command = plan

  variables {
    environments  = [for number in range(6) : { name = "env${number}" }]
    pull_requests = { token_secret_arn = "arn:aws:secretsmanager:us-east-1:111122223333:secret:token-a1B2c3" }
  }

  assert {
    condition     = join("", aws_codepipeline.pull_requests[0].stage[1].action[*].run_order) == "111112"
    error_message = "CodePipeline runs no more than five actions of such an execution at once."
  }
}

run "forks_gitlab_and_no_provider" {
  command = plan

  variables {
    environments = [{ name = "stg" }]
    pull_requests = {
      token_secret_arn = "arn:aws:secretsmanager:us-east-1:111122223333:secret:token-a1B2c3"
      forge            = "GitLab", allow_forks = true, providers = [], forge_in_vpc = true, url = null
    }
  }

  assert {
    condition = [
      for name in ["TFRELAY_FORGE", "TFRELAY_ALLOW_FORKS", "TFRELAY_ALLOWED_PROVIDERS"] :
      merge([for function in aws_lambda_function.pull_requests : function.environment[0].variables]...)[name]
    ] == ["gitlab", "true", "terraform.io/builtin/terraform"]
    error_message = "A setting did not reach its function."
  }
}

run "a_role_that_applies" {
  command = plan

  variables {
    pull_requests = { token_secret_arn = "arn:aws:secretsmanager:us-east-1:111122223333:secret:token-a1B2c3" }
  }

  expect_failures = [aws_codepipeline.pull_requests]
}

run "a_parameter" {
  command = plan

  variables {
    pull_requests = { token_secret_arn = "arn:aws:ssm:us-east-1:111122223333:parameter/token" }
  }

  expect_failures = [var.pull_requests]
}

run "a_misspelt_key" {
  command = plan

  variables {
    pull_requests = { token_secret_arn = "arn:aws:secretsmanager:us-east-1:111122223333:secret:token-a1B2c3", provider = ["aws"] }
  }

  expect_failures = [var.pull_requests]
}

run "an_unknown_environment" {
  command = plan

  variables {
    environments = [{ name = "prod" }]
  }

  expect_failures = [var.pull_requests]
}

run "no_connection" {
  command = plan

  variables {
    repository = { name = "infra" }
  }

  expect_failures = [var.pull_requests]
}
