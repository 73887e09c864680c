# The bucket that holds the state of every account. Each account reaches only the keys below its own id.
terraform {
  required_version = ">= 1.10"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.0"
    }
  }
}

variable "bucket" {
  type = string
}

variable "organization_id" {
  type = string
}

locals {
  own_keys = "${aws_s3_bucket.this.arn}/$${aws:PrincipalAccount}/*"
  writers  = ["fleet-apply", "OrganizationAccountAccessRole"]
  readers  = concat(local.writers, ["fleet-plan"])

  grants = [
    # Terraform lists workspaces, and S3 says that a key is missing only to a role that may list.
    { roles = local.readers, actions = ["s3:ListBucket", "s3:ListBucketVersions"], resource = aws_s3_bucket.this.arn },
    { roles = local.readers, actions = ["s3:GetObject", "s3:GetObjectVersion"], resource = local.own_keys },
    { roles = local.writers, actions = ["s3:PutObject", "s3:DeleteObject"], resource = local.own_keys },
  ]
}

resource "aws_s3_bucket" "this" {
  bucket = var.bucket
}

resource "aws_s3_bucket_versioning" "this" {
  bucket = aws_s3_bucket.this.id

  versioning_configuration {
    status = "Enabled"
  }
}

resource "aws_s3_bucket_policy" "this" {
  bucket = aws_s3_bucket.this.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [for grant in local.grants : {
      Effect    = "Allow"
      Principal = "*"
      Action    = grant.actions
      Resource  = grant.resource
      Condition = {
        StringEquals = { "aws:PrincipalOrgID" = var.organization_id }
        ArnLike      = { "aws:PrincipalArn" = formatlist("arn:aws:iam::*:role/%s", grant.roles) }
      }
    }]
  })
}
