module "assume" {
  source   = "../role_policies"
  for_each = local.assumable

  effect    = "Allow"
  actions   = ["sts:AssumeRole", "sts:SetSourceIdentity", "sts:TagSession"]
  role_arns = each.value
}

locals {
  assume_policies = merge([for side, policies in module.assume : {
    for index, document in policies.documents : "${side}-${index}" => { side = side, document = document }
  }]...)

  # An apply plans too: after a drain, in a new workspace, and for a deferred unit.
  assume_attachments = {
    for pair in setproduct(setsubtract(local.roles, ["failure"]), keys(local.assume_policies)) :
    join("-", pair) => { role = pair[0], policy = pair[1] }
    if pair[0] != "plan" || local.assume_policies[pair[1]].side == "plan"
  }
}

resource "aws_iam_policy" "assume" {
  for_each = local.assume_policies

  name   = "${var.name}-assumes-${each.key}"
  policy = each.value.document
  tags   = var.tags
}

resource "aws_iam_role_policy_attachment" "assume" {
  for_each = local.assume_attachments

  role       = aws_iam_role.this[each.value.role].name
  policy_arn = aws_iam_policy.assume[each.value.policy].arn
}

# A function's variables hold only 4 KB.
resource "aws_s3_object" "profiles" {
  for_each = length(var.profiles) == 0 ? {} : local.profile_keys

  bucket  = aws_s3_bucket_server_side_encryption_configuration.this.bucket
  key     = each.value
  content = join("\n", [for name, roles in var.profiles : "${name}=${roles[each.key]}"])

  override_provider {
    default_tags {
      tags = {}
    }
  }
}

resource "aws_s3_object" "plan_roles" {
  count = min(length(var.plan_roles), 1)

  bucket  = aws_s3_bucket_server_side_encryption_configuration.this.bucket
  key     = local.plan_roles_key
  content = join("\n", [for in_code, at_plan in var.plan_roles : "${in_code}=${at_plan}"])

  override_provider {
    default_tags {
      tags = {}
    }
  }
}
