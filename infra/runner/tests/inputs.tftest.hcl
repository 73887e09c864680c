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
    condition     = alltrue([for config in aws_lambda_function_event_invoke_config.this : config.maximum_retry_attempts == 0]) && length(aws_codebuild_project.this) == 2
    error_message = "Lambda must not retry, and a slow create needs a project."
  }

  assert {
    condition     = length(aws_cloudwatch_event_target.keep_active) == 3 && length(aws_lambda_permission.keep_active) == 3
    error_message = "A function would go dormant."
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

    layers                = ["arn:aws:lambda:us-east-1:111122223333:layer:python:3"]
    environment_variables = { TFRELAY_PLAN_LIFETIME = "72h" }
    force_destroy         = true
    sizing                = { memory = 4096, timeout = null }
    assumable_role_arns   = { plan = ["reads"], plan_and_apply = ["both"] }
  }

  assert {
    condition = alltrue([
      for function in aws_lambda_function.this :
      length(function.layers) == 1 && function.environment[0].variables["TFRELAY_PLAN_LIFETIME"] == "72h" && function.memory_size == 4096 && function.timeout == 900
    ]) && contains(aws_codebuild_project.this["apply"].environment[0].environment_variable[*].name, "TFRELAY_PLAN_LIFETIME") && aws_s3_bucket.this.force_destroy
    error_message = "An input does not reach its resource."
  }

  assert {
    condition     = contains(local.assumable.plan, "both") && contains(local.assumable.apply, "both") && !contains(local.assumable.apply, "reads")
    error_message = "A role is on the wrong side."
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

run "misspelt_keys" {
  command = plan

  variables {
    sizing                = { memroy = 4096 }
    codebuild             = { timeout = 60 }
    assumable_role_arns   = { plans = ["reads"] }
    vpc                   = { id = "vpc-1", subnet_ids = ["subnet-1"], security_group_ids = ["sg-1"], ipv6 = true }
    environment_variables = { AWS_REGION = "us-east-1" }
  }

  expect_failures = [var.sizing, var.codebuild, var.assumable_role_arns, var.vpc, var.environment_variables]
}

run "the_package_gives_the_architecture" {
  command = plan

  variables {
    package   = "tests/arm64.zip"
    codebuild = {}
  }

  assert {
    condition     = alltrue([for function in local.functions : function.architectures[0] == "arm64"]) && aws_codebuild_project.this["apply"].environment[0].type == "ARM_CONTAINER"
    error_message = "Something would run on the wrong processor."
  }
}

run "another_architecture_than_the_packages" {
  command = plan

  variables {
    package      = "tests/arm64.zip"
    architecture = "x86_64"
  }

  expect_failures = [var.architecture]
}

run "an_image_and_profiles" {
  command = plan

  variables {
    package   = null
    image_uri = "111122223333.dkr.ecr.us-east-1.amazonaws.com/tools/tfrelay:1"
    codebuild = {}
    profiles  = { prod = { plan = "arn:aws:iam::444455556666:role/read", apply = "arn:aws:iam::444455556666:role/write" } }
  }

  assert {
    condition     = alltrue([for function in local.functions : function.package_type == "Image"]) && aws_codebuild_project.this["apply"].environment[0].image == var.image_uri
    error_message = "Something does not run the image."
  }

  assert {
    condition     = local.image_repositories == ["arn:aws:ecr:us-east-1:111122223333:repository/tools/tfrelay"]
    error_message = "The roles cannot pull the image."
  }

  assert {
    condition     = aws_s3_object.profiles["plan"].content == "prod=arn:aws:iam::444455556666:role/read" && !contains(local.assumable.plan, var.profiles.prod.apply)
    error_message = "A profile's role is on the wrong side."
  }
}

run "both_a_package_and_an_image_and_one_role_for_both_sides" {
  command = plan

  variables {
    image_uri = "111122223333.dkr.ecr.us-east-1.amazonaws.com/tfrelay:1"
    profiles  = { prod = { plan = "arn:aws:iam::444455556666:role/admin", apply = "arn:aws:iam::444455556666:role/admin" } }
  }

  expect_failures = [var.image_uri, var.profiles]
}

run "more_workers_than_a_map_runs" {
  command = plan

  variables {
    fan_out = 41
  }

  expect_failures = [var.fan_out]
}

run "the_roles_of_500_accounts_fit" {
  command = plan

  variables {
    assumable_role_arns = {
      plan  = [for number in range(500) : format("arn:aws:iam::%012d:role/tfrelay/read", number)]
      apply = concat(["arn:aws:iam::*:role/any"], [for number in range(500) : format("arn:aws:iam::%012d:role/write", number)])
    }
  }

  assert {
    condition     = length([for attachment in local.assume_attachments : attachment if attachment.role == "apply"]) == 6
    error_message = "The apply role has too few places left for its own policies."
  }

  assert {
    condition = alltrue([for side, arns in local.assumable : toset(arns) == toset(flatten([
      for document in module.assume[side].documents : [
        for statement in jsondecode(document).Statement : try(
          [for account in statement.Condition.StringEquals["aws:ResourceAccount"] : replace(one(statement.Resource), "*", account)],
          statement.Resource,
        )
      ]
    ]))])
    error_message = "The policies name other roles than the listed ones."
  }
}

run "a_mapped_role_applies_and_only_plans_get_the_map" {
  command = plan

  variables {
    plan_roles = { "arn:aws:iam::*:role/write" = "arn:aws:iam::*:role/read" }
  }

  assert {
    condition     = jsonencode([local.assumable.plan, local.assumable.apply]) == "[[\"arn:aws:iam::*:role/read\"],[\"arn:aws:iam::*:role/write\"]]"
    error_message = "A function may assume the other's role."
  }

  assert {
    condition     = keys(local.role_settings.plan) == tolist(["TFRELAY_PLAN_ROLES"]) && length(local.role_settings.apply) == 0
    error_message = "The wrong function has the map."
  }
}

run "a_mapped_role_stays_in_its_account" {
  command = plan

  variables {
    plan_roles = { "arn:aws:iam::111122223333:role/write" = "arn:aws:iam::444455556666:role/read" }
  }

  expect_failures = [var.plan_roles]
}

run "a_role_is_not_mapped_to_itself" {
  command = plan

  variables {
    plan_roles = { "arn:aws:iam::111122223333:role/write" = "arn:aws:iam::111122223333:role/write" }
  }

  expect_failures = [var.plan_roles]
}
