output "pipeline_arn" {
  description = "The pipeline's ARN."
  value       = aws_codepipeline.this.arn
}

output "pipeline_role_arn" {
  description = "The pipeline's role, for the policy of a source bucket or a key."
  value       = aws_iam_role.this["pipeline"].arn
}

output "artifact_bucket_arn" {
  description = "The bucket of the pipeline's artifacts, which the role of an own CodeBuild project must read."
  value       = aws_s3_bucket.artifacts.arn
}

output "stacks" {
  description = "Each environment's stack, for `status`, `outputs` and `drift`."
  value       = { for env in local.environments : env.name => env.stack }
}

output "preview_role_arn" {
  description = "The role that pull requests run as, for the trust policies of roles in other accounts."
  value       = try(aws_iam_role.pull_requests["preview"].arn, null)
}
