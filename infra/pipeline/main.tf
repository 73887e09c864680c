data "aws_partition" "current" {}
data "aws_region" "current" {}
data "aws_caller_identity" "current" {}

locals {
  arn    = "arn:${data.aws_partition.current.partition}"
  place  = "${data.aws_region.current.region}:${data.aws_caller_identity.current.account_id}"
  custom = var.action == "custom"

  source_kind = local.repository.bucket != null ? "S3" : can(regex("/", local.repository.name)) ? "CodeStarSourceConnection" : "CodeCommit"
  source_configuration = {
    S3                       = { S3Bucket = local.repository.bucket, S3ObjectKey = local.repository.key, PollForSourceChanges = "false" }
    CodeCommit               = { RepositoryName = local.repository.name, BranchName = local.branch, PollForSourceChanges = "false", OutputArtifactFormat = "CODE_ZIP" }
    CodeStarSourceConnection = { ConnectionArn = local.repository.connection_arn, FullRepositoryId = local.repository.name, BranchName = local.branch, DetectChanges = tostring(var.start_on_commit), OutputArtifactFormat = "CODE_ZIP" }
  }[local.source_kind]

  # Preflight asks IAM's simulator about these.
  apply_roles = { for env in local.environments : env.name => {
    apply_role_arns = env.role_arns.apply
    apply_role_arn = try(
      "${local.arn}:iam::{account}:role/${env.fleets.apply.role_name}",
      coalesce(env.apply_role_arn, var.runner.role_arns["apply"]),
      env.apply_role_arn,
    )
  } }
  requests = { for env in local.environments : env.name => {
    plan = merge({ for key in keys(local.plan_keys) : key => env[key] }, { stack = env.stack, role_arn = env.plan_role_arn, role_arns = env.role_arns.plan, fleet = env.fleets.plan, approval = env.approval == "always" ? null : env.approval }, local.apply_roles[env.name], env.request)
    # The guards again, since code that runs at plan could pass them by. So too the variables that can skip the approval.
    apply = merge({
      digest      = "#{plan_${env.name}.digest}"
      has_changes = "#{plan_${env.name}.has_changes}"
      risky       = env.approval == "risky" ? "#{plan_${env.name}.risky}" : null
      role_arn    = env.apply_role_arn
      role_arns   = env.role_arns.apply
      fleet       = env.fleets.apply
      protect     = env.protect
      max_destroy = env.max_destroy

      pipeline     = var.name
      execution_id = "#{codepipeline.PipelineExecutionId}"
      approvers    = env.approvers > 1 ? env.approvers : null
      deploy_hours = env.deploy_hours
      time_zone    = env.time_zone
    }, env.apply)
    # The places are those that were last applied.
    drift = {
      stack     = env.stack
      role_arn  = env.plan_role_arn
      role_arns = env.role_arns.plan
      fleet     = try(env.fleets.plan.role_name, null) == null ? null : { role_name = env.fleets.plan.role_name }
      ignore    = local.drift.ignore
    }
  } }
  encoded_requests = { for name, requests in local.named_requests : name => { for command in ["plan", "apply"] : command => jsonencode(
    merge(requests[command], local.custom ? {} : { command = command })
  ) } }
  # The options come last, where a plan can tell that their value has added no field.
  parameters = { for name, encoded in local.encoded_requests : name => {
    plan  = "${trimsuffix(encoded.plan, "}")},\"release_options\":\"#{variables.options}\"}"
    apply = encoded.apply
  } }

  split_environments = [for env in local.environments : env.name if !try(tobool(env.apply.allow_other_account), false) && length(distinct([
    for side in ["plan", "apply"] : [
      for arn in concat([coalesce(env["${side}_role_arn"], var.runner.functions[side].arn)], try(values(env.role_arns[side]), [])) : split(":", arn)[4]
    ]
  ])) > 1]

  # CodePipeline locks and skips only whole stages. One stage keeps the next commit from planning
  # before this one has applied. Three let the approval be skipped.
  stages = flatten([for env in local.environments : [
    for stage in [
      { name = "Deploy", steps = concat(["plan"], local.approvals[env.name], local.apply_steps[env.name]), rules = local.is_chosen[env.name] },
      # It always runs, since the later stages name its variables. In a release for another environment, it plans nothing.
      { name = "Plan", steps = ["plan"], rules = {} },
      { name = "Approve", steps = local.approvals[env.name], rules = merge(local.is_chosen[env.name], local.needs_approval[env.name]) },
      { name = "Apply", steps = local.apply_steps[env.name], rules = local.is_chosen[env.name] },
    ] : merge(stage, { name = "${stage.name}-${env.name}", env = env.name })
    if(stage.name != "Deploy") == contains(keys(local.approval_rules), env.approval)
  ]])
  approvals = { for env in local.environments : env.name => slice(tolist(["approve", "approve_again"]), 0, env.approval == "never" ? 0 : env.approvers) }

  # A stage is skipped when one of its rules fails.
  is_chosen = { for env in local.environments : env.name => {
    for rule in length(local.environments) > 1 ? ["IsChosen"] : [] : rule => { Variable = "#{variables.environment}", Operator = "MATCHES", Value = "^([*]|${env.name})$" }
  } }
  needs_approval = { for env in local.environments : env.name => {
    for rule, variable in try(local.approval_rules[env.approval], {}) : rule => { Variable = "#{plan_${env.name}.${variable}}", Operator = "NE", Value = "false" }
  } }

  # Each rule's name, and the plan's variable that must not be "false" for an approval to be asked for.
  approval_rules = { changes = tomap({ HasChanges = "has_changes" }), risky = tomap({ HasChanges = "has_changes", Risky = "risky" }) }

  actions = { for env in local.environments : env.name => merge(
    local.own_steps[env.name],
    { for step in ["plan", "apply"] : step => {
      name     = title(step)
      category = local.custom ? "Build" : "Invoke"
      owner    = local.custom ? "Custom" : "AWS"
      provider = local.custom ? "tfrelay" : "Lambda"
      # A namespace may not have an artifact's name.
      namespace = "${step}_${env.name}"
      inputs    = [step == "plan" ? "source" : "plan-${env.name}"]
      outputs   = ["${step}-${env.name}"]
      configuration = (local.custom
        ? tomap({ Command = step, Parameters = local.parameters[env.name][step] })
        : tomap({ FunctionName = var.runner.functions[step].name, UserParameters = local.parameters[env.name][step] })
      )
    } },
    { for step, suffix in { approve = "", approve_again = ".2" } : step => {
      name                          = "${var.runner.approval_action}${suffix}"
      category                      = "Approval"
      owner                         = "AWS"
      provider                      = "Manual"
      namespace                     = null
      inputs                        = []
      outputs                       = []
      configuration                 = { CustomData = "#{plan_${env.name}.summary}", ExternalEntityLink = "#{plan_${env.name}.report_url}", NotificationArn = var.runner.topic_arn }
    } },
  ) }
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

  variable {
    name          = "environment"
    default_value = "*"
    description   = "The one environment to release to, or * for all. tfrelay release sets it."
  }

  variable {
    name          = "options"
    default_value = "none"
    description   = "The options of this release. Only tfrelay release can set it."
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
      name = stage.value.name

      dynamic "action" {
        for_each = [for step in stage.value.steps : local.actions[stage.value.env][step]]

        content {
          name             = action.value.name
          run_order        = action.key + 1
          namespace        = action.value.namespace
          category         = action.value.category
          owner            = action.value.owner
          provider         = action.value.provider
          version          = lookup(action.value, "version", "1")
          role_arn         = lookup(action.value, "role_arn", null)
          input_artifacts  = action.value.inputs
          output_artifacts = action.value.outputs
          configuration    = action.value.configuration
        }
      }

      dynamic "before_entry" {
        for_each = length(stage.value.rules) > 0 ? [stage.value.rules] : []

        content {
          condition {
            result = "SKIP"

            dynamic "rule" {
              for_each = before_entry.value

              content {
                name          = rule.key
                configuration = rule.value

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
  }

  # A new pipeline starts at once.
  depends_on = [time_sleep.iam, aws_s3_object.settings, aws_lambda_invocation.fleet_doctor, aws_s3_bucket_policy.artifacts, aws_codepipeline_custom_action_type.this, aws_cloudwatch_event_target.worker, aws_cloudwatch_event_target.warm, aws_cloudwatch_event_target.stopped]

  lifecycle {
    precondition {
      condition     = alltrue([for commands in values(local.parameters) : max(length(commands.plan), length(commands.apply)) <= 1000])
      error_message = "An environment's fields that hold a variable of the pipeline are over CodePipeline's 1,000 characters. Move their other values to tfrelay.toml in the source."
    }

    precondition {
      condition     = length(local.split_environments) == 0
      error_message = "${join(" and ", local.split_environments)} would plan in one account and apply in another. Give plan_role_arn and apply_role_arn, and each pair of role_arns, in the same account, or set apply = { allow_other_account = true }."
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
