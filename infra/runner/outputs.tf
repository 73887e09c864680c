output "functions" {
  description = "The name and ARN of the plan function and the apply function."
  value       = { for side, function in aws_lambda_function.this : side => { name = function.function_name, arn = function.arn } }

  # A new pipeline starts at once.
  depends_on = [aws_lambda_invocation.doctor, aws_s3_object.profiles, aws_s3_object.plan_roles]
}

output "role_arns" {
  description = "Each role's ARN, for the trust policies of roles in other accounts."
  value       = { for name, role in aws_iam_role.this : name => role.arn }
}

output "bucket" {
  description = "The store's bucket."
  value       = aws_s3_bucket.this.bucket

  # Whatever is stored there must meet the bucket's encryption and policy.
  depends_on = [aws_s3_bucket_server_side_encryption_configuration.this, aws_s3_bucket_policy.this]
}

output "topic_arn" {
  description = "Where approvals are announced, and where drift notifications and alarms go."
  value       = aws_sns_topic.this.arn
}

output "chat_topic_arn" {
  description = "The topic for a Slack or Teams channel's configuration in Amazon Q Developer, if `chat` is true."
  value       = one(aws_sns_topic.chat[*].arn)
}

output "reviewer_policy_arn" {
  description = "Attach this to whoever approves."
  value       = aws_iam_policy.reviewer.arn
}

output "approval_action" {
  description = "The name that a pipeline's approval actions must have for the reviewers' policy to cover them."
  value       = local.approval_action
}

output "kms_key_arn" {
  description = "The topic's key, if it has one."
  value       = var.kms_key_arn
}

output "for_previews" {
  description = "What the pipeline module needs to make functions like the runner's for pull requests. Any release may change it."
  value = {
    package_key           = one(aws_s3_object.package[*].key)
    image_uri             = var.image_uri
    image_repositories    = local.image_repositories
    architecture          = local.architecture
    sizing                = local.sizing
    layers                = var.layers
    environment_variables = merge(var.environment_variables, local.role_settings.plan)
    vpc                   = var.vpc
    network_actions       = local.network_actions
    fleet_actions         = local.fleet_actions
    retention_days        = var.retention_days
    run_doctor            = var.run_doctor
    failure_function_arn  = aws_lambda_function.failure.arn
    role_path             = local.preview_role_path
    role_names            = { for name, role in aws_iam_role.this : name => role.name }
    plan_policy_arns      = local.managed_policies.plan
    state_arns            = var.state_arns
    assume_policy_arns    = [for key, policy in local.assume_policies : aws_iam_policy.assume[key].arn if policy.side == "plan"]
    apply_role_arns       = local.assumable.apply
  }

  depends_on = [aws_s3_object.deployment, aws_s3_object.profiles, aws_s3_object.plan_roles, aws_s3_object.tool_hash]
}
