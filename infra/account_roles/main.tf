# The roles of one account that a runner manages: one that reads, and one that writes.
data "aws_partition" "current" {}

locals {
  arn      = "arn:${data.aws_partition.current.partition}:iam"
  runner   = "${local.arn}::${var.runner_account_id}:role/${var.runner_name}"
  previews = var.allow_previews ? ["${local.arn}::${var.runner_account_id}:role/tfrelay/${var.runner_name}/*-preview"] : []

  roles = {
    # An apply may have to plan again, and `terraform.applying` is false then.
    plan  = { policy = "ReadOnlyAccess", assumed_by = concat(formatlist("${local.runner}-%s", ["plan", "apply", "build"]), local.previews) }
    apply = { policy = "AdministratorAccess", assumed_by = formatlist("${local.runner}-%s", ["apply", "build"]) }
  }
}

resource "aws_iam_role" "this" {
  for_each = local.roles

  name = "${var.name}-${each.key}"
  # By a condition, so that these can exist before the runner's roles do.
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = ["sts:AssumeRole", "sts:SetSourceIdentity", "sts:TagSession"]
      Principal = { AWS = "${local.arn}::${var.runner_account_id}:root" }
      Condition = { ArnLike = { "aws:PrincipalArn" = each.value.assumed_by } }
    }]
  })
}

resource "aws_iam_role_policy_attachment" "this" {
  for_each = local.roles

  role       = aws_iam_role.this[each.key].name
  policy_arn = "${local.arn}::aws:policy/${each.value.policy}"

  depends_on = [aws_iam_role_policy.plan_reads]
}

# The role that plans reads configuration and state, and no other data.
module "plan_reads" {
  source = "../read_policy"
}

resource "aws_iam_role_policy" "plan_reads" {
  name   = "plan-reads"
  role   = aws_iam_role.this["plan"].name
  policy = module.plan_reads.json
}
