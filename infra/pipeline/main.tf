data "aws_partition" "current" {}
data "aws_region" "current" {}
data "aws_caller_identity" "current" {}

locals {
  arn    = "arn:${data.aws_partition.current.partition}"
  place  = "${data.aws_region.current.region}:${data.aws_caller_identity.current.account_id}"
  custom = var.action == "custom"
  stacks = { for env in var.environments : env.name => coalesce(env.stack, env.name) }

  source_kind = var.repository.bucket != null ? "S3" : can(regex("/", var.repository.name)) ? "CodeStarSourceConnection" : "CodeCommit"
  source_configuration = {
    S3                       = { S3Bucket = var.repository.bucket, S3ObjectKey = var.repository.key, PollForSourceChanges = "false" }
    CodeCommit               = { RepositoryName = var.repository.name, BranchName = var.repository.branch, PollForSourceChanges = "false", OutputArtifactFormat = "CODE_ZIP" }
    CodeStarSourceConnection = { ConnectionArn = var.repository.connection_arn, FullRepositoryId = var.repository.name, BranchName = var.repository.branch, DetectChanges = tostring(var.start_on_commit), OutputArtifactFormat = "CODE_ZIP" }
  }[local.source_kind]

  requests = { for env in var.environments : env.name => {
    plan  = merge({ stack = local.stacks[env.name], dir = env.dir, var_files = env.var_files, vars = env.vars, backend_config = env.backend_config, role_arn = env.plan_role_arn }, jsondecode(env.request))
    apply = { digest = "#{plan_${env.name}.digest}", role_arn = env.apply_role_arn }
  } }
  parameters = { for name, requests in local.requests : name => { for command, fields in requests : command => jsonencode(
    { for field, value in merge(fields, { command = local.custom ? null : command }) : field => value if value != null }
  ) } }

  # A condition skips a whole stage, so each step has its own. Apply always runs: it records the stack.
  stages = flatten([for env in var.environments : [for step in ["plan", "approve", "apply"] : { env = env.name, step = step }]])
}

resource "aws_codepipeline" "this" {
  name           = var.name
  role_arn       = aws_iam_role.this["pipeline"].arn
  pipeline_type  = "V2"
  execution_mode = "QUEUED"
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

  stage {
    name = "Source"

    action {
      name             = "Source"
      category         = "Source"
      owner            = "AWS"
      provider         = local.source_kind
      version          = "1"
      output_artifacts = ["source"]
      configuration    = local.source_configuration
    }
  }

  dynamic "stage" {
    for_each = local.stages

    content {
      name = "${title(stage.value.step)}-${stage.value.env}"

      dynamic "action" {
        for_each = stage.value.step == "approve" ? [] : [stage.value]

        content {
          name             = title(action.value.step)
          namespace        = "${action.value.step}_${action.value.env}"
          category         = local.custom ? "Build" : "Invoke"
          owner            = local.custom ? "Custom" : "AWS"
          provider         = local.custom ? "tfrelay" : "Lambda"
          version          = "1"
          input_artifacts  = [action.value.step == "plan" ? "source" : "plan_${action.value.env}"]
          output_artifacts = ["${action.value.step}_${action.value.env}"]
          configuration = (local.custom
            ? tomap({ Command = action.value.step, Parameters = local.parameters[action.value.env][action.value.step] })
            : tomap({ FunctionName = var.runner.functions[action.value.step].name, UserParameters = local.parameters[action.value.env][action.value.step] })
          )
        }
      }

      dynamic "action" {
        for_each = stage.value.step == "approve" ? [stage.value.env] : []

        content {
          name          = "Approve"
          category      = "Approval"
          owner         = "AWS"
          provider      = "Manual"
          version       = "1"
          configuration = { CustomData = "#{plan_${action.value}.summary}", ExternalEntityLink = "#{plan_${action.value}.report_url}" }
        }
      }

      dynamic "before_entry" {
        for_each = stage.value.step == "approve" ? [stage.value.env] : []

        content {
          condition {
            result = "SKIP"

            # The stage is skipped when this rule fails: only for a plain "false".
            rule {
              name          = "HasChanges"
              configuration = { Variable = "#{plan_${before_entry.value}.has_changes}", Operator = "NE", Value = "false" }

              rule_type_id {
                category = "Rule"
                owner    = "AWS"
                provider = "VariableCheck"
                version  = "1"
              }
            }
          }
        }
      }
    }
  }

  # A new pipeline starts at once.
  depends_on = [aws_iam_role_policy.this, aws_codepipeline_custom_action_type.this]

  lifecycle {
    precondition {
      condition     = alltrue([for commands in values(local.parameters) : length(commands.plan) <= 1000])
      error_message = "An environment's request is over CodePipeline's 1,000 characters. Move its settings to tfrelay.toml in the source."
    }
  }
}

resource "aws_s3_bucket" "artifacts" {
  bucket_prefix = "${var.name}-artifacts-"
  force_destroy = true
  tags          = var.tags
}

resource "aws_s3_bucket_policy" "artifacts" {
  bucket = aws_s3_bucket.artifacts.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Deny", Principal = "*", Action = "s3:*", Resource = local.artifacts, Condition = { Bool = { "aws:SecureTransport" = "false" } } },
      { Effect = "Deny", Principal = "*", Action = "s3:PutObject", Resource = local.artifacts[1], Condition = { StringNotEquals = { "s3:x-amz-server-side-encryption" = "aws:kms" } } },
    ]
  })
}

resource "aws_s3_bucket_lifecycle_configuration" "artifacts" {
  bucket = aws_s3_bucket.artifacts.id

  rule {
    id     = "old-artifacts"
    status = "Enabled"

    filter {}

    expiration {
      days = 180
    }
  }
}
