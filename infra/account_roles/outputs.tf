output "role_arns" {
  description = "As one of the runner's `profiles` takes them."
  value       = { for side, role in aws_iam_role.this : side => role.arn }

  depends_on = [aws_iam_role_policy_attachment.this]
}
