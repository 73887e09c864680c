# The plans and applies that Lambda has too little time or disk for.
locals {
  # A plan keeps its role, so that every policy that trusts the function trusts its build.
  projects = { for side, project in {
    plan  = { role = "plan", command = "resume-plan" }
    apply = { role = "build", command = "resume" }
  } : side => project if var.codebuild != null }

  project_arns      = { for side in keys(local.commands) : side => "${local.arn}:codebuild:${local.place}:project/${var.name}-${side}" }
  project_variables = { plan = "TFRELAY_CODEBUILD_PLAN_PROJECT", apply = "TFRELAY_CODEBUILD_PROJECT" }
}

resource "aws_cloudwatch_log_group" "plan_build" {
  count = var.codebuild == null ? 0 : 1

  name              = "/aws/codebuild/${var.name}-plan"
  retention_in_days = var.retention_days
  kms_key_id        = var.kms_key_arn
  tags              = var.tags
}

moved {
  from = aws_codebuild_project.this[0]
  to   = aws_codebuild_project.this["apply"]
}

resource "aws_codebuild_project" "this" {
  for_each = local.projects

  name          = "${var.name}-${each.key}"
  service_role  = aws_iam_role.this[each.value.role].arn
  build_timeout = local.codebuild.timeout_minutes
  tags          = var.tags

  source {
    type      = local.has_image ? "NO_SOURCE" : "S3"
    location  = one([for package in aws_s3_object.package : "${package.bucket}/${package.key}"])
    buildspec = templatefile("${path.module}/buildspec.yml", { command = each.value.command })
  }

  artifacts {
    type = "NO_ARTIFACTS"
  }

  environment {
    type         = local.architecture == "arm64" ? "ARM_CONTAINER" : "LINUX_CONTAINER"
    image        = coalesce(var.image_uri, local.architecture == "arm64" ? "aws/codebuild/amazonlinux-aarch64-standard:3.0" : "aws/codebuild/amazonlinux-x86_64-standard:5.0")
    compute_type = local.codebuild.compute_type

    image_pull_credentials_type = local.has_image ? "SERVICE_ROLE" : "CODEBUILD"

    dynamic "environment_variable" {
      for_each = merge(
        var.environment_variables,
        local.role_settings[each.key],
        local.chat_settings,
        each.key == "plan" ? { TFRELAY_TOPIC_ARN = aws_sns_topic.this.arn } : {},
        # Terraform drains before CodeBuild would kill it.
        { TFRELAY_BUCKET = aws_s3_bucket.this.bucket, TIME_LIMIT = "${local.codebuild.timeout_minutes - 5}m" },
      )

      content {
        name  = environment_variable.key
        value = environment_variable.value
      }
    }
  }

  logs_config {
    cloudwatch_logs {
      group_name = each.key == "plan" ? aws_cloudwatch_log_group.plan_build[0].name : aws_cloudwatch_log_group.this["build"].name
    }
  }

  dynamic "vpc_config" {
    for_each = var.vpc[*]

    content {
      vpc_id             = vpc_config.value.id
      subnets            = vpc_config.value.subnet_ids
      security_group_ids = vpc_config.value.security_group_ids
    }
  }

  depends_on = [aws_iam_role_policy.this]
}
