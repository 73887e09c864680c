output "functions" {
  description = "The name and ARN of the plan function and the apply function."
  value       = { for side, function in aws_lambda_function.this : side => { name = function.function_name, arn = function.arn } }

  # A new pipeline starts at once.
  depends_on = [aws_lambda_invocation.doctor]
}

output "role_arns" {
  description = "Each role's ARN, for the trust policies of roles in other accounts."
  value       = { for name, role in aws_iam_role.this : name => role.arn }
}

output "bucket" {
  description = "The store's bucket."
  value       = aws_s3_bucket.this.bucket
}

output "topic_arn" {
  description = "Where approvals are announced, and where drift notifications and alarms go."
  value       = aws_sns_topic.this.arn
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
