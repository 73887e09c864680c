locals {
  store            = "${local.arn}:s3:::${var.runner.bucket}"
  token            = local.has_previews ? [local.pull_requests.token_secret_arn] : []
  preview_policies = local.has_previews ? concat(coalesce(local.pull_requests.policy_arns, local.runner.plan_policy_arns), local.runner.assume_policy_arns) : []

  # A record has digests of its stack's settings, so a preview reads only those of the stacks that it plans.
  stack_records = [for env in local.previewed : "private/stacks/${local.requests[env.name].plan.stack}/stack.json"]

  # Keys of the store.
  keys = { for name, keys in {
    reports        = ["reports/preview-*"]
    sources        = ["private/pull-requests/*"]
    preview_own    = ["private/previews/*"]
    preview_reads  = concat(local.stack_records, ["cache/plan/*", "tools/*", "policies/*", "package/profiles-plan.txt", "package/plan-roles.txt"])
    preview_hidden = ["private/bundles/*", "private/batches/*", "private/stacks/*.zip", "private/jobs/*", "private/journal/*", "private/rescue/*", "private/drift/*", "sources/*", "private/sources/*", "cache/apply/*"]
    comment_reads  = ["reports/*/summary.json", "settings/*", "package/deployment.json"]
  } : name => formatlist("${local.store}/%s", keys) }

  # Each is an effect, actions, resources and a condition. One with no resources is left out.
  pull_request_statements = { for name in local.pull_request_functions : name => concat(
    [
      ["Allow", ["s3:ListBucket"], [local.store], null],
      ["Allow", ["logs:CreateLogStream", "logs:PutLogEvents"], ["${aws_cloudwatch_log_group.pull_requests[name].arn}:*"], null],
      ["Allow", ["kms:Decrypt", "kms:GenerateDataKey"], var.runner.kms_key_arn[*], { StringLike = { "kms:EncryptionContext:aws:s3:arn" = "${local.store}/*" } }],
      ["Allow", ["ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"], local.runner.image_repositories, null],
      ["Allow", local.runner.network_actions, local.is_in_vpc[name] ? ["*"] : [], null],
      # Lambda manages the interfaces, and the function's own code may not.
      ["Deny", [for action in local.runner.network_actions : action if !startswith(action, "ec2:Describe")], ["*"], { Null = { "lambda:SourceFunctionArn" = "false" } }],
    ],
    {
      preview = [
        ["Allow", ["s3:GetObject"], concat(local.keys.reports, local.keys.sources, local.keys.preview_own, local.keys.preview_reads), null],
        ["Allow", ["s3:PutObject"], concat(local.keys.reports, local.keys.preview_own), null],
        ["Allow", ["s3:DeleteObject"], local.keys.preview_own, null],
        ["Allow", ["ssm:GetParameter", "secretsmanager:GetSecretValue", "kms:Decrypt"], local.pull_requests.secret_arns, null],
        ["Allow", local.runner.fleet_actions, ["*"], null],

        # Denied outright, so that no attached policy can open them.
        ["Deny", ["s3:GetObject", "s3:GetObjectVersion"], local.keys.preview_hidden, null],
        ["Deny", ["s3:PutObject"], local.keys.reports, { Null = { "s3:if-none-match" = "true" } }],
        ["Deny", ["s3:DeleteObject", "s3:DeleteObjectVersion"], local.keys.reports, null],
        ["Deny", ["secretsmanager:GetSecretValue"], local.token, null],
        ["Deny", ["lambda:InvokeFunction"], formatlist("%s*", concat(values(var.runner.functions)[*].arn, values(local.function_arns), [local.runner.failure_function_arn])), null],
        ["Deny", formatlist("codepipeline:%s", ["Put*", "Get*JobDetails", "PollFor*", "Acknowledge*", "Start*", "Retry*", "Rollback*"]), ["*"], null],
      ]
      comment = [
        ["Allow", ["s3:GetObject"], local.keys.comment_reads, null],
        ["Allow", ["s3:PutObject"], local.keys.sources, null],
        ["Allow", ["secretsmanager:GetSecretValue"], local.token, null],
        ["Allow", ["kms:Decrypt"], ["*"], { StringEquals = { "kms:EncryptionContext:SecretARN" = local.token } }],
        ["Allow", ["lambda:InvokeFunction"], [local.function_arns.preview, local.runner.failure_function_arn], null],
        ["Allow", ["codepipeline:PutJobSuccessResult", "codepipeline:PutJobFailureResult", "codepipeline:GetJobDetails"], ["*"], null],
      ]
    }[name],
  ) }
}

resource "aws_iam_role" "pull_requests" {
  for_each = local.pull_request_functions

  name                 = "${var.name}-${each.key}"
  path                 = local.runner.role_path
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "pull_requests" {
  for_each = local.pull_request_functions

  name = "tfrelay"
  role = aws_iam_role.pull_requests[each.key].name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [
        for statement in local.pull_request_statements[each.key] :
        { for key, value in zipmap(["Effect", "Action", "Resource", "Condition"], statement) : key => value if value != null }
        if length(statement[2]) > 0
      ],
      # No state, artifact, bucket policy or other part of the store.
      each.key == "preview" ? [{ Effect = "Deny", Action = ["s3:Put*", "s3:Delete*"], NotResource = concat(local.keys.reports, local.keys.preview_own) }] : [],
    )
  })
}

module "preview_reads" {
  source = "../read_policy"
  count  = local.has_previews ? 1 : 0

  state_arns = local.pull_requests.state_arns == null ? local.runner.state_arns : local.pull_requests.state_arns
  data_arns  = local.pull_requests.data_arns
  exempt_arns = concat(
    local.keys.reports, local.keys.sources, local.keys.preview_own, local.keys.preview_reads,
    local.pull_requests.secret_arns,
    local.runner.image_repositories,
  )
}

resource "aws_iam_policy" "preview_reads" {
  count = local.has_previews ? 1 : 0

  name   = "${var.name}-preview-reads"
  policy = module.preview_reads[0].json
  tags   = var.tags
}

resource "aws_iam_role_policy_attachment" "preview_reads" {
  count = local.has_previews ? 1 : 0

  role       = aws_iam_role_policy.pull_requests["preview"].role
  policy_arn = aws_iam_policy.preview_reads[0].arn
}

module "never_applies" {
  source = "../role_policies"

  effect    = "Deny"
  actions   = ["sts:AssumeRole"]
  role_arns = local.has_previews ? local.runner.apply_role_arns : []
}

resource "aws_iam_policy" "never_applies" {
  count = length(module.never_applies.documents)

  name   = "${var.name}-preview-never-applies-${count.index}"
  policy = module.never_applies.documents[count.index]
  tags   = var.tags
}

resource "aws_iam_role_policy_attachment" "never_applies" {
  count = length(module.never_applies.documents)

  role       = aws_iam_role_policy.pull_requests["preview"].role
  policy_arn = aws_iam_policy.never_applies[count.index].arn
}

resource "aws_iam_role_policy_attachment" "preview" {
  count = length(local.preview_policies)

  role       = aws_iam_role_policy.pull_requests["preview"].role
  policy_arn = local.preview_policies[count.index]

  # The preview role is never without its denials.
  depends_on = [aws_iam_role_policy_attachment.preview_reads, aws_iam_role_policy_attachment.never_applies]
}

# plan_reads_secrets, or a broad policy for applies, would read it too.
resource "aws_iam_role_policy" "no_token" {
  for_each = local.has_previews ? local.runner.role_names : {}

  name = "${var.name}-no-forge-token"
  role = each.value
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Deny", Action = "secretsmanager:GetSecretValue", Resource = local.token }]
  })
}
