# What each account has in each region. The provider takes its region and its role from the place.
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

variable "account" {
  type = string
}

variable "region" {
  type = string
}

resource "aws_ebs_encryption_by_default" "this" {
  enabled = true
}

resource "aws_cloudwatch_log_group" "audit" {
  name              = "/audit/${var.account}/${var.region}"
  retention_in_days = 365
}

resource "aws_ssm_parameter" "audit_logs" {
  name           = "/baseline/audit-logs"
  type           = "String"
  insecure_value = aws_cloudwatch_log_group.audit.arn
}
