# The inputs, with their defaults filled in.
locals {
  sizing       = { for key, default in { memory = 3008, storage = 10240, timeout = 900 } : key => coalesce(lookup(var.sizing, key, null), default) }
  codebuild    = { for key, default in { timeout_minutes = 480, compute_type = "BUILD_GENERAL1_MEDIUM" } : key => try(coalesce(var.codebuild[key]), default) }
  listed_roles = { for key, arns in merge({ plan = null, apply = null, plan_and_apply = null }, var.assumable_role_arns) : key => arns == null ? [] : arns }
  assumable    = { for side in ["plan", "apply"] : side => concat(local.listed_roles[side], local.listed_roles.plan_and_apply) }

  # Terraform cannot unzip. The package's first entry is named for its processor, and a zip has that name at byte 30.
  package_first_name   = substr(filebase64(var.package), 40, 24)
  package_architecture = one([for name in ["x86_64", "arm64"] : name if base64encode(substr("architecture/${name}", 0, 18)) == local.package_first_name])
  architecture         = coalesce(local.package_architecture, var.architecture, "x86_64")

  reserved_variables = "^(${join("|", [
    "AWS_(REGION|DEFAULT_REGION|EXECUTION_ENV|ACCESS_KEY|ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)",
    "AWS_LAMBDA_(FUNCTION_.*|LOG_(GROUP|STREAM)_NAME|INITIALIZATION_TYPE|RUNTIME_API)",
    "LAMBDA_(TASK_ROOT|RUNTIME_DIR)|_HANDLER|_X_AMZN_TRACE_ID",
    "TFRELAY_(BUCKET|ALLOW|TOPIC_ARN|CODEBUILD_PROJECT|RUN_ID)|TIME_LIMIT",
  ])})$"
}
