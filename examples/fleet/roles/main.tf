# The roles fleet-plan and fleet-apply, which each account needs once.
terraform {
  required_version = ">= 1.10"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.0"
    }
  }

  backend "s3" {
    use_lockfile = true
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

  name              = "fleet"
  runner_account_id = var.runner_account_id
  runner_name       = var.runner_name
}
