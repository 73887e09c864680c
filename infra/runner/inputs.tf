# The inputs, with their defaults filled in.
locals {
  sizing         = { for key, default in { memory = 3008, storage = 10240, timeout = 900 } : key => coalesce(lookup(var.sizing, key, null), default) }
  codebuild      = { for key, default in { timeout_minutes = 480, compute_type = "BUILD_GENERAL1_MEDIUM" } : key => try(coalesce(var.codebuild[key]), default) }
  listed_roles   = { for key, arns in merge({ plan = null, apply = null, plan_and_apply = null }, var.assumable_role_arns) : key => arns == null ? [] : arns }
  assumable      = { for side in ["plan", "apply"] : side => concat(local.listed_roles[side], local.listed_roles.plan_and_apply, [for roles in var.profiles : roles[side]], local.mapped_roles[side]) }
  mapped_roles   = { plan = values(var.plan_roles), apply = keys(var.plan_roles) }
  profile_keys   = { for side in ["plan", "apply"] : side => "package/profiles-${side}.txt" }
  plan_roles_key = "package/plan-roles.txt"
  role_settings = { for side, key in local.profile_keys : side => merge(
    length(var.profiles) == 0 ? {} : { TFRELAY_PROFILES = "store:${key}" },
    length(var.plan_roles) == 0 || side == "apply" ? {} : { TFRELAY_PLAN_ROLES = "store:${local.plan_roles_key}" },
  ) }
  chat_settings = var.chat ? { TFRELAY_CHAT_TOPIC_ARN = aws_sns_topic.chat[0].arn } : {}

  has_image     = var.package == null
  image_pattern = "^(\\d{12})\\.dkr\\.ecr\\.([\\w-]+)\\.[^/]+/([^:@]+)[:@].+$"
  image_repositories = [
    for parts in regexall(local.image_pattern, coalesce(var.image_uri, "none")) : "${local.arn}:ecr:${parts[1]}:${parts[0]}:repository/${parts[2]}"
  ]

  # Terraform cannot unzip. The package's first entry is named for its processor, and a zip has that name at byte 30.
  package_first_name   = try(substr(filebase64(var.package), 40, 24), "")
  package_architecture = one([for name in ["x86_64", "arm64"] : name if base64encode(substr("architecture/${name}", 0, 18)) == local.package_first_name])
  architecture         = coalesce(local.package_architecture, var.architecture, "x86_64")

  reserved_variables = "^(${join("|", [
    "AWS_(REGION|DEFAULT_REGION|EXECUTION_ENV|ACCESS_KEY|ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)",
    "AWS_LAMBDA_(FUNCTION_.*|LOG_(GROUP|STREAM)_NAME|INITIALIZATION_TYPE|RUNTIME_API)",
    "LAMBDA_(TASK_ROOT|RUNTIME_DIR)|_HANDLER|_X_AMZN_TRACE_ID",
    "TFRELAY_(BUCKET|ALLOW|TOPIC_ARN|CHAT_TOPIC_ARN|CODEBUILD_(PLAN_)?PROJECT|STATE_MACHINE|WORKERS|PROFILES|PLAN_ROLES|RUN_ID|PREVIEW_FUNCTION)|TIME_LIMIT",
  ])})$"
}
