# The pipeline calls the comment function, and that calls the preview function. So a pull request's
# code is given no job, and needs none of CodePipeline's job calls, which would reach every pipeline.
locals {
  has_previews           = var.pull_requests != null
  pull_request_functions = toset(local.has_previews ? ["preview", "comment"] : [])
  function_arns          = { for name in ["preview", "comment"] : name => "${local.arn}:lambda:${local.place}:function:${var.name}-${name}" }
  runner                 = var.runner.for_previews

  previewed = [
    for env in local.environments : env
    if local.has_previews && (local.pull_requests.environments == null ? true : contains(local.pull_requests.environments, env.name))
  ]
  preview_parameters = { for env in local.previewed : env.name => jsonencode(merge(
    local.named_requests[env.name].plan,
    { command = "preview_pull_request", pull_request = "#{pr.PullRequestId}", commit = "#{pr.CommitId}" },
  )) }
  previewed_as_applying = [for env in local.previewed : env.name if length(setintersection(
    compact(concat([env.plan_role_arn], try(values(env.role_arns.plan), []))), try(local.runner.apply_role_arns, []),
  )) > 0 || try(coalesce(env.fleets.plan.role_name) == env.fleets.apply.role_name, false)]

  function_settings = !local.has_previews ? null : {
    preview = {
      TFRELAY_ALLOW = "preview"
      # The built-in provider keeps an empty list from reading as no list.
      TFRELAY_ALLOWED_PROVIDERS = local.pull_requests.providers == null ? null : join(",", concat(local.pull_requests.providers, ["terraform.io/builtin/terraform"]))
    }
    comment = {
      TFRELAY_ALLOW            = "preview_pull_request,comment"
      TFRELAY_PREVIEW_FUNCTION = "${var.name}-preview"
      TFRELAY_ALLOW_FORKS      = tostring(tobool(local.pull_requests.allow_forks))
      TFRELAY_FORGE            = lower(local.pull_requests.forge)
      TFRELAY_FORGE_APP_ID     = local.pull_requests.app_id == null ? null : tostring(local.pull_requests.app_id)
      TFRELAY_FORGE_URL        = local.pull_requests.url
      TFRELAY_FORGE_REPOSITORY = local.repository.name
      TFRELAY_FORGE_TOKEN      = "secretsmanager:${local.pull_requests.token_secret_arn}"
    }
  }
  is_in_vpc = { for name in local.pull_request_functions : name => local.runner.vpc != null && (name == "preview" || local.pull_requests.forge_in_vpc) }
}

resource "aws_cloudwatch_log_group" "pull_requests" {
  for_each = local.pull_request_functions

  name              = "/aws/lambda/${var.name}-${each.key}"
  retention_in_days = local.runner.retention_days
  kms_key_id        = var.runner.kms_key_arn
  tags              = var.tags
}

resource "aws_lambda_function" "pull_requests" {
  for_each = local.pull_request_functions

  function_name = "${var.name}-${each.key}"
  role          = aws_iam_role.pull_requests[each.key].arn
  package_type  = local.runner.package_key == null ? "Image" : "Zip"
  image_uri     = local.runner.image_uri
  runtime       = local.runner.package_key == null ? null : "provided.al2023"
  handler       = local.runner.package_key == null ? null : "bootstrap"
  architectures = [local.runner.architecture]
  s3_bucket     = local.runner.package_key == null ? null : var.runner.bucket
  s3_key        = local.runner.package_key
  layers        = local.runner.layers
  tags          = var.tags

  # The comment function waits for the preview, and must outlast it.
  memory_size = each.key == "preview" ? local.runner.sizing.memory : 512
  timeout     = each.key == "preview" ? min(local.runner.sizing.timeout, 780) : 900

  # Each pull request is a tenant, so that its code leaves nothing for another's.
  dynamic "tenancy_config" {
    for_each = each.key == "preview" ? ["PER_TENANT"] : []

    content {
      tenant_isolation_mode = tenancy_config.value
    }
  }

  ephemeral_storage {
    size = each.key == "preview" ? local.runner.sizing.storage : 2048
  }

  environment {
    variables = merge(
      local.runner.environment_variables,
      { for name, value in local.function_settings[each.key] : name => value if value != null },
      { TFRELAY_BUCKET = var.runner.bucket },
    )
  }

  dynamic "vpc_config" {
    for_each = local.is_in_vpc[each.key] ? [local.runner.vpc] : []

    content {
      subnet_ids         = vpc_config.value.subnet_ids
      security_group_ids = vpc_config.value.security_group_ids
    }
  }

  # No role but its own may read the token by the time that a preview can run.
  depends_on = [aws_iam_role_policy.pull_requests, aws_iam_role_policy.no_token, aws_cloudwatch_log_group.pull_requests]

  lifecycle {
    precondition {
      condition     = !local.pull_requests.forge_in_vpc || local.runner.vpc != null
      error_message = "The forge_in_vpc needs a runner with a vpc."
    }
  }
}

resource "aws_lambda_function_event_invoke_config" "comment" {
  count = local.has_previews ? 1 : 0

  function_name                = aws_lambda_function.pull_requests["comment"].function_name
  maximum_retry_attempts       = 0
  maximum_event_age_in_seconds = 60

  destination_config {
    on_failure {
      destination = local.runner.failure_function_arn
    }
  }
}

resource "aws_lambda_invocation" "doctor" {
  for_each = try(local.runner.run_doctor, false) ? local.pull_request_functions : []

  function_name = aws_lambda_function.pull_requests[each.key].function_name
  input         = jsonencode({ command = "doctor", wait_seconds = 120 })
  tenant_id     = each.key == "preview" ? "doctor" : null

  triggers = {
    deployment = sha256(jsonencode([local.runner, local.function_settings[each.key], aws_iam_role_policy.pull_requests[each.key].policy, module.preview_reads[0].json, var.permissions_boundary]))
  }

  depends_on = [aws_iam_role_policy_attachment.preview, aws_iam_role_policy_attachment.preview_reads]
}

# A function that is idle for weeks goes dormant, and its next call fails. A rule cannot name a tenant, so
# the comment function's doctor calls the preview function.
resource "aws_cloudwatch_event_rule" "keep_active" {
  for_each = setsubtract(local.pull_request_functions, ["preview"])

  name                = "${var.name}-${each.key}-keep-active"
  schedule_expression = "rate(5 days)"
  tags                = var.tags
}

resource "aws_cloudwatch_event_target" "keep_active" {
  for_each = aws_cloudwatch_event_rule.keep_active

  rule  = each.value.name
  arn   = aws_lambda_function.pull_requests[each.key].arn
  input = jsonencode({ command = "doctor" })
}

resource "aws_lambda_permission" "keep_active" {
  for_each = aws_cloudwatch_event_rule.keep_active

  statement_id  = "keep-active"
  function_name = aws_lambda_function.pull_requests[each.key].function_name
  action        = "lambda:InvokeFunction"
  principal     = "events.amazonaws.com"
  source_arn    = each.value.arn
}

resource "aws_codepipeline" "pull_requests" {
  count = local.has_previews ? 1 : 0

  name           = "${var.name}-pull-requests"
  role_arn       = aws_iam_role.this["pipeline"].arn
  pipeline_type  = "V2"
  execution_mode = "PARALLEL"
  tags           = var.tags

  artifact_store {
    type     = "S3"
    location = aws_s3_bucket.artifacts.bucket

    dynamic "encryption_key" {
      for_each = var.kms_key_arn[*]

      content {
        type = "KMS"
        id   = encryption_key.value
      }
    }
  }

  # No filter on paths: it would see only a diff's first 100 files.
  trigger {
    provider_type = "CodeStarSourceConnection"

    git_configuration {
      source_action_name = "Source"

      pull_request {
        events = ["OPEN", "UPDATED"]

        branches {
          includes = [local.branch]
        }
      }
    }
  }

  stage {
    name = "Source"

    action {
      name             = "Source"
      category         = "Source"
      owner            = "AWS"
      provider         = "CodeStarSourceConnection"
      version          = "1"
      namespace        = "pr"
      output_artifacts = ["source"]
      configuration    = merge(local.source_configuration, { DetectChanges = "true" })
    }
  }

  stage {
    name = "Preview"

    # An execution in PARALLEL mode runs five actions at once.
    dynamic "action" {
      for_each = local.previewed

      content {
        name            = action.value.name
        category        = "Invoke"
        owner           = "AWS"
        provider        = "Lambda"
        version         = "1"
        run_order       = floor(action.key / 5) + 1
        input_artifacts = ["source"]
        configuration   = { FunctionName = aws_lambda_function.pull_requests["comment"].function_name, UserParameters = local.preview_parameters[action.value.name] }
      }
    }
  }

  depends_on = [time_sleep.iam, aws_s3_object.settings, aws_s3_bucket_policy.artifacts, aws_lambda_invocation.doctor, aws_lambda_function_event_invoke_config.comment]

  lifecycle {
    precondition {
      condition     = alltrue([for parameters in values(local.preview_parameters) : length(parameters) <= 1000])
      error_message = "An environment's fields that hold a variable of the pipeline are over CodePipeline's 1,000 characters in a preview. Move their other values to tfrelay.toml in the source."
    }

    precondition {
      condition     = length(local.previewed_as_applying) == 0
      error_message = "${join(" and ", local.previewed_as_applying)} would run a pull request's code as a role that applies. Give it a plan role of its own, or leave it out of the environments of pull_requests."
    }
  }
}
