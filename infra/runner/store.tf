locals {
  # Whatever is not here never expires: stacks, rescued state, drift, tools and policies.
  expiry_days = merge(
    # Run ids begin with a hexadecimal digit, which spares reports/index.* and reports/stacks/.
    { for digit in split("", "0123456789abcdef") : "reports/${digit}" => var.retention_days },
    {
      # A journal must outlive its bundle, or the plan could be applied again.
      "private/journal/"       = var.retention_days
      "reports/preview-"       = 30
      "private/previews/"      = 30
      "private/pull-requests/" = 1
      "private/sources/"       = 8
      "private/bundles/"       = 30
      "private/batches/"       = 2
      "private/jobs/batches/"  = 8
      "reports/progress/"      = 1
      "private/jobs/"          = 30
      "sources/"               = 30
      "cache/"                 = 90
    },
  )
}

resource "aws_s3_bucket" "this" {
  bucket_prefix = "${var.name}-"
  force_destroy = var.force_destroy
  tags          = var.tags
}

resource "aws_s3_bucket_public_access_block" "this" {
  bucket                  = aws_s3_bucket.this.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_versioning" "this" {
  bucket = aws_s3_bucket.this.id

  versioning_configuration {
    status = "Enabled"
  }
}

resource "aws_s3_bucket_server_side_encryption_configuration" "this" {
  bucket = aws_s3_bucket.this.id

  rule {
    # A bucket key would hide each object's ARN from KMS, which the reviewers' policy relies on.
    bucket_key_enabled = false

    apply_server_side_encryption_by_default {
      sse_algorithm     = var.kms_key_arn == null ? "AES256" : "aws:kms"
      kms_master_key_id = var.kms_key_arn
    }
  }
}

resource "aws_s3_bucket_policy" "this" {
  bucket = aws_s3_bucket_public_access_block.this.bucket
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect    = "Deny"
        Principal = "*"
        Action    = "s3:*"
        Resource  = [local.store, "${local.store}/*"]
        Condition = { Bool = { "aws:SecureTransport" = "false" } }
      },
      # Bundles hold secrets, and AWS's ReadOnlyAccess reads every bucket that does not say no.
      {
        Effect    = "Deny"
        Principal = "*"
        Action    = "s3:GetObject*"
        Resource  = "${local.store}/private/*"
        Condition = { ArnNotLike = { "aws:PrincipalArn" = concat(
          values(aws_iam_role.this)[*].arn,
          ["${local.arn}:iam::${data.aws_caller_identity.current.account_id}:role${local.preview_role_path}*-preview"],
          var.store_admin_arns,
        ) } }
      },
    ]
  })
}

resource "aws_s3_bucket_lifecycle_configuration" "this" {
  bucket = aws_s3_bucket_versioning.this.bucket

  dynamic "rule" {
    for_each = local.expiry_days

    content {
      id     = rule.key
      status = "Enabled"

      filter {
        prefix = rule.key
      }

      expiration {
        days = rule.value
      }
    }
  }

  # A plan's kept reads hold secrets, and are of use for an hour. So their replaced versions go early too.
  dynamic "rule" {
    for_each = toset(["private/jobs/reads/", "private/previews/reads/"])

    content {
      id     = rule.key
      status = "Enabled"

      filter {
        prefix = rule.key
      }

      expiration {
        days = 1
      }

      noncurrent_version_expiration {
        noncurrent_days = 1
      }
    }
  }

  rule {
    id     = "replaced-versions"
    status = "Enabled"

    filter {}

    noncurrent_version_expiration {
      noncurrent_days = 7
    }

    expiration {
      expired_object_delete_marker = true
    }
  }
}

# Objects have no tags: S3 allows them 10, which `tags` and the provider's default_tags can exceed.
resource "aws_s3_object" "package" {
  count = local.has_image ? 0 : 1

  bucket = aws_s3_bucket_server_side_encryption_configuration.this.bucket
  key    = "package/${filesha256(var.package)}.zip"
  source = var.package

  override_provider {
    default_tags {
      tags = {}
    }
  }
}

resource "aws_s3_object" "tool" {
  for_each = var.tools

  bucket      = aws_s3_bucket_server_side_encryption_configuration.this.bucket
  key         = "tools/${each.key}/${dirname(each.key)}"
  source      = each.value
  source_hash = filesha256(each.value)

  override_provider {
    default_tags {
      tags = {}
    }
  }
}

resource "aws_s3_object" "tool_hash" {
  for_each = aws_s3_object.tool

  bucket  = each.value.bucket
  key     = "${each.value.key}.sha256"
  content = each.value.source_hash

  override_provider {
    default_tags {
      tags = {}
    }
  }
}

resource "aws_s3_object" "policy" {
  for_each = var.policy_dir == null ? toset([]) : fileset(var.policy_dir, "**/*.{rego,json,yaml,yml}")

  bucket  = aws_s3_bucket_server_side_encryption_configuration.this.bucket
  key     = "policies/${each.key}"
  content = file("${var.policy_dir}/${each.key}")

  override_provider {
    default_tags {
      tags = {}
    }
  }
}
