locals {
  store = aws_s3_bucket.this.arn
  roles = toset(concat(["plan", "apply", "failure"], var.codebuild == null ? [] : ["build"]))
  # The build does the apply function's work.
  side = { for role in local.roles : role => role == "build" ? "apply" : role }

  managed_policies = {
    plan    = var.plan_policy_arns == null ? ["${local.arn}:iam::aws:policy/ReadOnlyAccess"] : var.plan_policy_arns
    apply   = var.apply_policy_arns
    failure = []
  }

  # Keys of the store, by side.
  write_once = ["private/bundles/*", "reports/*/summary.json", "reports/*/summary.md", "reports/*/report.html", "reports/*/plan.txt"]
  log_parts  = { plan = ["reports/*/log/plan.*"], apply = ["reports/*/log/apply.*"], failure = [] }
  reads = {
    plan    = ["reports/*", "private/jobs/*", "private/drift/*", "private/stacks/*", "private/journal/*", "private/rescue/open/*", "cache/plan/*", "tools/*", "policies/*", "settings/*", "sources/*", "private/sources/*", "package/deployment.json", "package/*.zip", local.profile_keys.plan, local.plan_roles_key]
    apply   = ["reports/*", "private/bundles/*", "private/batches/*", "private/drift/*", "private/stacks/*", "private/journal/*", "private/rescue/*", "private/releases/*", "cache/apply/*", "tools/*", "policies/*", "settings/*", "package/*"]
    failure = ["reports/*/summary.json", "private/journal/*", "private/jobs/workers/*", "package/deployment.json"]
  }
  writes = {
    plan    = ["private/jobs/*", "private/drift/*", "cache/plan/*", "reports/index.*", "reports/progress/*", "reports/stacks/*/failed-check.html", "reports/stacks/*/places.*"]
    apply   = ["private/journal/*", "private/batches/*", "private/stacks/*", "private/rescue/*", "private/releases/*", "cache/apply/*", "reports/index.*", "reports/progress/*", "reports/*/apply.*", "reports/stacks/*/history.*", "reports/stacks/*/places.*"]
    failure = []
  }
  deletes = {
    plan    = ["private/jobs/progress/*", "private/jobs/reads/*", "cache/plan/*"]
    apply   = ["private/rescue/open/*", "private/stacks/*/*.zip", "cache/apply/*"]
    failure = []
  }
  # Denied outright, so that no attached policy can open them.
  hidden = {
    plan    = ["cache/apply/*", "private/bundles/*", "private/batches/*", "private/rescue/*.tfstate", "private/journal/workers/*"]
    apply   = ["cache/plan/*"]
    failure = []
  }
  untouchable = {
    plan    = ["private/journal/*", "private/stacks/*", "private/rescue/*", "private/releases/*", "reports/*/apply.*", "reports/stacks/*/history.json", "reports/stacks/*/history.html", "tools/*", "policies/*", "settings/*", "package/*", "sources/*", "private/sources/*"]
    apply   = []
    failure = []
  }

  # Each is an effect, actions, resources and a condition. One with no resources is left out.
  store_statements = { for side in keys(local.reads) : side => [
    for row in [
      ["Allow", ["s3:GetObject", "s3:GetObjectVersion"], local.reads[side], null],
      ["Allow", ["s3:PutObject"], concat(local.writes[side], local.log_parts[side], side == "failure" ? [] : local.write_once), null],
      ["Allow", ["s3:DeleteObject"], local.deletes[side], null],
      ["Deny", ["s3:PutObject"], concat(local.write_once, local.log_parts[side]), { Null = { "s3:if-none-match" = "true" } }],
      ["Deny", ["s3:DeleteObject", "s3:DeleteObjectVersion"], local.write_once, null],
      ["Deny", ["s3:GetObject", "s3:GetObjectVersion"], local.hidden[side], null],
      ["Deny", ["s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion"], concat(local.untouchable[side], tolist(setsubtract(local.hidden[side], local.write_once))), null],
    ] : [row[0], row[1], formatlist("${local.store}/%s", row[2]), row[3]]
  ] }

  # These roles are a CodeBuild project's.
  building    = values(local.projects)[*].role
  own_project = merge(local.project_arns, { failure = local.project_arns.apply })

  # With a long name, the plan role's would not all fit among its inline policies. Its denials stay there.
  plan_store_grants = [for statement in local.store_statements.plan : statement if statement[0] == "Allow"]
  inline_store_statements = merge(local.store_statements, {
    plan = [for statement in local.store_statements.plan : statement if statement[0] == "Deny"]
  })

  statements = { for role, side in local.side : role => concat(local.inline_store_statements[side], [
    # Without it, a missing key reads as a denial.
    ["Allow", ["s3:ListBucket", "s3:GetBucketLocation", "s3:GetBucketAcl"], [local.store], null],
    ["Allow", ["logs:CreateLogStream", "logs:PutLogEvents"], formatlist("%s:*", concat([aws_cloudwatch_log_group.this[role].arn], role == "plan" ? aws_cloudwatch_log_group.plan_build[*].arn : [])), null],
    ["Allow", ["kms:Decrypt", "kms:GenerateDataKey"], var.kms_key_arn[*], null],
    ["Allow", ["ssm:GetParameter", "secretsmanager:GetSecretValue", "kms:Decrypt"], side == "failure" ? [] : var.secret_arns, null],
    ["Allow", ["sns:Publish", "sns:GetTopicAttributes"], concat(role == "plan" ? [aws_sns_topic.this.arn] : [], aws_sns_topic.chat[*].arn), null],
    ["Allow", ["cloudtrail:LookupEvents"], role == "plan" ? ["*"] : [], null],
    ["Allow", local.fleet_actions, side == "failure" ? [] : ["*"], null],

    ["Allow", ["ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer", "ecr:BatchCheckLayerAvailability"], local.image_repositories, null],
    ["Allow", ["ecr:GetAuthorizationToken"], local.has_image && contains(local.building, role) ? ["*"] : [], null],

    # ReadOnlyAccess lacks these.
    ["Allow", ["secretsmanager:GetSecretValue"], role == "plan" && var.plan_reads_secrets ? ["*"] : [], null],
    ["Allow", ["kms:Decrypt"], role == "plan" && var.plan_reads_secrets ? ["*"] : [], { Null = { "kms:ViaService" = "false" } }],

    # Approving is for people, and broad policies such as PowerUserAccess allow it.
    ["Deny", ["codepipeline:PutApprovalResult"], ["*"], null],
    ["Allow", ["codepipeline:GetPipelineState", "codepipeline:ListActionExecutions"], role == "apply" ? ["${local.arn}:codepipeline:${local.place}:*"] : [], null],
    # The job calls take no resource.
    ["Allow", ["codepipeline:PutJobFailureResult", "codepipeline:GetJobDetails"], role == "build" ? [] : ["*"], null],
    ["Allow", ["codepipeline:PutJobSuccessResult"], contains(keys(local.commands), role) ? ["*"] : [], null],
    ["Allow", ["lambda:InvokeFunction"], contains(keys(local.commands), role) ? ["${local.arn}:lambda:${local.place}:function:${var.name}-failure"] : [], null],

    ["Allow", ["codebuild:StartBuild", "codebuild:BatchGetBuilds"], contains(keys(local.projects), role) ? [local.project_arns[role]] : [], null],
    # Whatever policy is attached, nothing that a commit runs may start a build as the apply role.
    ["Deny", ["codebuild:Start*", "codebuild:Retry*"], role == "plan" ? [local.project_arns.apply] : [], null],
    ["Deny", ["codebuild:StartBuild"], [local.own_project[side]], { Null = { "codebuild:source.buildspec" = "false" } }],
    ["Deny", ["codebuild:StartBuild"], [local.own_project[side]], { Null = { "codebuild:source.location" = "false" } }],
    ["Deny", ["codebuild:StartBuild"], [local.own_project[side]], { Null = { "codebuild:environment.image" = "false" } }],
    ["Deny", ["codebuild:StartBuild"], [local.own_project[side]], { "ForAnyValue:StringNotEquals" = { "codebuild:environment.environmentVariables.name" = ["TFRELAY_RUN_ID"] } }],

    ["Allow", ["states:StartExecution"], contains(keys(local.spread), role) ? [local.machines[role]] : [], null],
    ["Allow", ["lambda:GetAccountSettings"], contains(keys(local.spread), role) ? ["*"] : [], null],
    ["Allow", ["states:DescribeExecution"], contains(keys(local.spread), role) ? [local.executions[role]] : [], null],
    # Whatever policy is attached, nothing that a commit runs may start, change or stop apply's workers.
    ["Deny", formatlist("states:%s", ["Start*", "Stop*", "Redrive*", "Update*", "Delete*"]), role == "plan" && var.fan_out != null ? [local.machines.apply, "${local.machines.apply}:*", local.executions.apply] : [], null],

    ["Allow", local.network_actions, var.vpc != null && role != "failure" ? ["*"] : [], null],
    # Lambda and CodeBuild manage the interfaces. The code that runs in them, which a commit supplies, may not.
    ["Deny", [for action in local.network_actions : action if !startswith(action, "ec2:Describe")], role == "plan" ? ["*"] : [], { Null = { "lambda:SourceFunctionArn" = "false" } }],
    ["Deny", [for action in local.network_actions : action if !startswith(action, "ec2:Describe")], role == "plan" && var.vpc != null ? ["*"] : [], { Null = { "codebuild:buildArn" = "false" } }],
  ]) }

  # A composite alarm is described only to a caller that may describe every alarm.
  fleet_actions = concat(
    formatlist("organizations:%s", ["ListAccounts", "ListAccountsForParent", "ListOrganizationalUnitsForParent"]),
    ["cloudwatch:DescribeAlarms"],
  )

  network_actions = formatlist("ec2:%s", [
    "CreateNetworkInterface", "CreateNetworkInterfacePermission", "DeleteNetworkInterface", "AssignPrivateIpAddresses", "UnassignPrivateIpAddresses",
    "DescribeNetworkInterfaces", "DescribeSubnets", "DescribeSecurityGroups", "DescribeVpcs", "DescribeDhcpOptions",
  ])

  # A pipeline's preview role lies under this path, by which the store's policy knows it.
  preview_role_path = "/tfrelay/${var.name}/"

  # Named after the runner, so that one policy covers the approvals of its pipelines and no others.
  approval_action = "Approve-${var.name}"
  reviewer_statements = [
    ["Allow", ["codepipeline:ListPipelines"], ["*"], null],
    ["Allow", formatlist("codepipeline:%s", ["GetPipeline", "GetPipelineState", "GetPipelineExecution", "ListPipelineExecutions", "ListActionExecutions"]), ["${local.arn}:codepipeline:${local.place}:*"], null],
    ["Allow", ["codepipeline:PutApprovalResult"], formatlist("${local.arn}:codepipeline:${local.place}:*/*/${local.approval_action}%s", ["", ".2"]), null],
    ["Allow", ["sns:Subscribe"], [aws_sns_topic.this.arn], null],
    ["Allow", ["s3:GetObject", "s3:GetObjectVersion"], ["${local.store}/reports/*"], null],
    ["Allow", ["s3:ListBucket"], [local.store], { StringLike = { "s3:prefix" = "reports/*" } }],
    ["Allow", ["kms:Decrypt"], var.kms_key_arn[*], { StringLike = { "kms:EncryptionContext:aws:s3:arn" = "${local.store}/reports/*" } }],
  ]

  documents = { for name, statements in merge(local.statements, { reviewer = local.reviewer_statements, plan_store = local.plan_store_grants }) : name => jsonencode({
    Version = "2012-10-17"
    Statement = [
      for statement in statements :
      { for key, value in zipmap(["Effect", "Action", "Resource", "Condition"], statement) : key => value if value != null }
      if length(statement[2]) > 0
    ]
  }) }
}

resource "aws_iam_role" "this" {
  for_each = local.roles

  name                 = "${var.name}-${each.key}"
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = each.key == "build" ? "codebuild.amazonaws.com" : "lambda.amazonaws.com" } }],
      [
        for side in keys(local.projects) :
        { Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "codebuild.amazonaws.com" }, Condition = { ArnLike = { "aws:SourceArn" = local.project_arns.plan } } }
        if side == "plan" && each.key == "plan"
      ],
    )
  })
}

resource "aws_iam_role_policy" "this" {
  for_each = local.roles

  name   = "tfrelay"
  role   = aws_iam_role.this[each.key].name
  policy = local.documents[each.key]

  # Whatever waits for this policy needs that one too.
  depends_on = [aws_iam_role_policy_attachment.plan_store]
}

resource "aws_iam_policy" "plan_store" {
  name   = "${var.name}-plan-store"
  policy = local.documents.plan_store
  tags   = var.tags
}

resource "aws_iam_role_policy_attachment" "plan_store" {
  role       = aws_iam_role.this["plan"].name
  policy_arn = aws_iam_policy.plan_store.arn
}

resource "aws_iam_role_policy_attachment" "this" {
  # By position, so that a policy made in the same apply can be attached.
  for_each = merge([for role, side in local.side : { for index, arn in local.managed_policies[side] : "${role}-${index}" => { role = role, arn = arn } }]...)

  role       = aws_iam_role.this[each.value.role].name
  policy_arn = each.value.arn

  # The plan role is never without its denials.
  depends_on = [aws_iam_role_policy_attachment.plan_reads]
}

resource "aws_iam_policy" "reviewer" {
  name        = "${var.name}-reviewer"
  description = "Hears of tfrelay's approvals, reads their reports, and answers them."
  policy      = local.documents.reviewer
  tags        = var.tags
}
