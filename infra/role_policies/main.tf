# A role takes ten managed policies of 6,144 characters each, which 500 whole ARNs would fill.
# So a name that many accounts share is written once, with a list of those accounts.
locals {
  most_policies   = 3
  most_characters = 6144
  least_shared    = 10

  chunks = chunklist(var.role_arns, max(50, ceil(length(var.role_arns) / local.most_policies)))

  # Each chunk's ARNs, by what they are with any account.
  namesakes = [for chunk in local.chunks : {
    for arn in distinct(chunk) : replace(arn, "/::\\d{12}:role/", "::*:role") => arn...
  }]
  shared = [for by_name in local.namesakes : {
    for name, arns in by_name : name => arns if length(arns) >= local.least_shared && !contains(arns, name)
  }]
  listed = [for index, chunk in local.chunks : [
    for arn in distinct(chunk) : arn if !contains(flatten(values(local.shared[index])), arn)
  ]]

  documents = [for index in range(length(local.chunks)) : jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [for arns in [local.listed[index]] : { Effect = var.effect, Action = var.actions, Resource = arns } if length(arns) > 0],
      [for name, arns in local.shared[index] : {
        Effect    = var.effect
        Action    = var.actions
        Resource  = [name]
        Condition = { StringEquals = { "aws:ResourceAccount" = [for arn in arns : split(":", arn)[4]] } }
      }],
    )
  })]
}
