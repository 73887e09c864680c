mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
}

variables {
  name    = "infra"
  package = "buildspec.yml"
}

run "defaults" {
  command = plan

  assert {
    condition     = alltrue([for config in aws_lambda_function_event_invoke_config.this : config.maximum_retry_attempts == 0]) && length(aws_codebuild_project.this) == 0
    error_message = "Lambda must not retry, and there is no project unless asked for."
  }

  assert {
    condition = !anytrue([
      for pair in setproduct(keys(local.expiry_days), ["private/stacks/a", "private/rescue/a", "private/drift/a", "tools/a", "policies/a", "package/a", "reports/index.html"]) :
      startswith(pair[1], pair[0])
    ])
    error_message = "A lifecycle rule covers something that must not expire."
  }
}

run "every_option" {
  command = plan

  variables {
    codebuild   = {}
    kms_key_arn = "arn:aws:kms:us-east-1:111122223333:key/k"
    vpc         = { id = "vpc-1", subnet_ids = ["subnet-1"], security_group_ids = ["sg-1"] }
    tools       = { "terragrunt/1.0.6" = "buildspec.yml" }
  }

  assert {
    condition     = aws_s3_object.tool_hash["terragrunt/1.0.6"].key == "tools/terragrunt/1.0.6/terragrunt.sha256" && length(aws_lambda_function.this["apply"].vpc_config) == 1
    error_message = "The tool or the network is not where tfrelay looks for it."
  }
}

run "wrong_inputs" {
  command = plan

  variables {
    name                = "Not Valid"
    plan_policy_arns    = ["arn:aws:iam::aws:policy/AdministratorAccess"]
    assumable_role_arns = { plan = ["same"], apply = ["same"] }
    sizing              = { memory = 128 }
    tools               = { terragrunt = "missing" }
    package             = "missing.zip"
  }

  expect_failures = [var.name, var.plan_policy_arns, var.assumable_role_arns, var.sizing, var.tools, var.package]
}
