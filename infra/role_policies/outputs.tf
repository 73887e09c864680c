output "documents" {
  description = "Up to three managed policies, which together name exactly those roles."
  value       = local.documents

  precondition {
    condition     = alltrue([for document in local.documents : length(document) <= local.most_characters])
    error_message = "These ${length(var.role_arns)} roles do not fit IAM's policies. Give the roles one name in every account, or list a pattern such as arn:aws:iam::*:role/NAME."
  }
}
