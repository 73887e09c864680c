output "state_bucket_arn" {
  description = "The bucket of the released roots' states."
  value       = aws_s3_bucket.this["state"].arn
}

output "source_bucket" {
  description = "The bucket of the pipeline's source."
  value       = aws_s3_bucket.this["source"].bucket

  # A new pipeline starts at once.
  depends_on = [aws_s3_object.source]
}

output "role_arns" {
  description = "The roles that the checks assume."
  value       = { for name, role in aws_iam_role.people : name => role.arn }
}

output "layers" {
  description = "The runner's layers."
  value       = aws_lambda_layer_version.this[*].arn
}

output "vpc" {
  description = "The runner's VPC, or null."
  value = one([for vpc in aws_vpc.this : {
    id                 = vpc.id
    subnet_ids         = [aws_route_table_association.this["private"].subnet_id]
    security_group_ids = aws_security_group.this[*].id
  }])
}
