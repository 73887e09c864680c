output "functions" {
  description = "The name and ARN of the plan function and the apply function."
  value       = { for side, function in aws_lambda_function.this : side => { name = function.function_name, arn = function.arn } }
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
  description = "Where drift notifications and alarms go."
  value       = aws_sns_topic.this.arn
}

output "reviewer_policy_arn" {
  description = "Attach this to whoever approves."
  value       = aws_iam_policy.reviewer.arn
}
