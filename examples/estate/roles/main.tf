# Apply this once in each account that a runner manages: a role that reads, and one that writes.
terraform {
  required_version = ">= 1.10"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.0"
    }
  }
}

variable "runner_account_id" {
  type = string
}

variable "runner_name" {
  type = string
}

module "roles" {
  source = "../../../infra/account_roles"

  name              = "estate"
  runner_account_id = var.runner_account_id
  runner_name       = var.runner_name
}

output "role_arns" {
  description = "As one of the runner's `profiles` takes them."
  value       = module.roles.role_arns
}
