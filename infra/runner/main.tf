data "aws_partition" "current" {}
data "aws_region" "current" {}
data "aws_caller_identity" "current" {}

locals {
  arn      = "arn:${data.aws_partition.current.partition}"
  place    = "${data.aws_region.current.region}:${data.aws_caller_identity.current.account_id}"
  commands = { plan = "plan,drift,validate,status,outputs,history", apply = "apply,status,unlock" }
}

resource "aws_cloudwatch_log_group" "this" {
  for_each = local.roles

  name              = each.key == "build" ? "/aws/codebuild/${var.name}-apply" : "/aws/lambda/${var.name}-${each.key}"
  retention_in_days = var.retention_days
  kms_key_id        = var.kms_key_arn
  tags              = var.tags
}

resource "aws_sns_topic" "this" {
  name              = var.name
  kms_master_key_id = var.kms_key_arn
  tags              = var.tags
}

# Apart, since Amazon Q takes only its own JSON, and people read the other topic's mail.
resource "aws_sns_topic" "chat" {
  count = var.chat ? 1 : 0

  name              = "${var.name}-chat"
  kms_master_key_id = var.kms_key_arn
  tags              = var.tags
}

resource "aws_lambda_function" "this" {
  for_each = local.commands

  function_name = "${var.name}-${each.key}"
  role          = aws_iam_role.this[each.key].arn
  package_type  = local.has_image ? "Image" : "Zip"
  image_uri     = var.image_uri
  runtime       = local.has_image ? null : "provided.al2023"
  handler       = local.has_image ? null : "bootstrap"
  architectures = [local.architecture]
  s3_bucket     = one(aws_s3_object.package[*].bucket)
  s3_key        = one(aws_s3_object.package[*].key)
  memory_size   = local.sizing.memory
  timeout       = local.sizing.timeout
  layers        = var.layers
  tags          = var.tags

  ephemeral_storage {
    size = local.sizing.storage
  }

  environment {
    variables = merge(
      var.environment_variables,
      local.role_settings[each.key],
      local.chat_settings,
      local.fan_out_settings[each.key],
      { TFRELAY_BUCKET = aws_s3_bucket.this.bucket, TFRELAY_ALLOW = each.value },
      each.key == "plan" ? { TFRELAY_TOPIC_ARN = aws_sns_topic.this.arn } : {},
      var.codebuild == null ? {} : { (local.project_variables[each.key]) = aws_codebuild_project.this[each.key].name },
    )
  }

  dynamic "vpc_config" {
    for_each = var.vpc[*]

    content {
      subnet_ids         = vpc_config.value.subnet_ids
      security_group_ids = vpc_config.value.security_group_ids
    }
  }

  # Lambda checks the role's network permissions, and would make a log group that never expires.
  depends_on = [aws_iam_role_policy.this, aws_cloudwatch_log_group.this]
}

# A function of its own: were it the apply function, the plan role could invoke that one.
resource "aws_lambda_function" "failure" {
  function_name = "${var.name}-failure"
  role          = aws_iam_role.this["failure"].arn
  package_type  = local.has_image ? "Image" : "Zip"
  image_uri     = var.image_uri
  runtime       = local.has_image ? null : "provided.al2023"
  handler       = local.has_image ? null : "bootstrap"
  architectures = [local.architecture]
  s3_bucket     = one(aws_s3_object.package[*].bucket)
  s3_key        = one(aws_s3_object.package[*].key)
  memory_size   = 256
  timeout       = 60
  tags          = var.tags

  environment {
    variables = merge(local.chat_settings, { TFRELAY_BUCKET = aws_s3_bucket.this.bucket, TFRELAY_ALLOW = "status" })
  }

  depends_on = [aws_iam_role_policy.this, aws_cloudwatch_log_group.this]
}

# A retry, or an event that waited long, could start work whose job has already failed.
resource "aws_lambda_function_event_invoke_config" "this" {
  for_each = aws_lambda_function.this

  function_name                = each.value.function_name
  maximum_retry_attempts       = 0
  maximum_event_age_in_seconds = 60

  destination_config {
    on_failure {
      destination = aws_lambda_function.failure.arn
    }
  }
}
