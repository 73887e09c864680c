locals {
  artifacts  = [aws_s3_bucket.artifacts.arn, "${aws_s3_bucket.artifacts.arn}/*"]
  codecommit = "${local.arn}:codecommit:${local.place}:${coalesce(local.repository.name, "none")}"
  # As in AWS's own role for a pipeline. An S3 source is copied with its tags.
  s3_reads = formatlist("s3:%s", ["GetObject", "GetObjectVersion", "GetObjectTagging", "GetObjectVersionTagging", "GetBucketVersioning", "GetBucketAcl", "GetBucketLocation"])
  source_grant = {
    S3                       = [local.s3_reads, try(["${local.arn}:s3:::${local.repository.bucket}", "${local.arn}:s3:::${local.repository.bucket}/${local.repository.key}"], [])]
    CodeCommit               = [["codecommit:GetBranch", "codecommit:GetCommit", "codecommit:GetRepository", "codecommit:UploadArchive", "codecommit:GetUploadArchiveStatus", "codecommit:CancelUploadArchive"], [local.codecommit]]
    CodeStarSourceConnection = [["codeconnections:UseConnection", "codestar-connections:UseConnection"], [local.repository.connection_arn]]
  }[local.source_kind]

  invoked = concat(local.custom ? [] : values(var.runner.functions)[*].arn, local.has_previews ? [local.function_arns.comment] : [], local.own_functions)

  # Each is actions and their resources.
  grants = {
    pipeline = concat(local.own_grants, [
      local.source_grant,
      [concat(local.s3_reads, ["s3:PutObject", "s3:PutObjectAcl", "s3:PutObjectTagging"]), local.artifacts],
      [["kms:Decrypt", "kms:GenerateDataKey"], concat(var.kms_key_arn[*], var.runner.kms_key_arn[*])],
      [["sns:Publish"], [var.runner.topic_arn]],
      [["lambda:ListFunctions"], length(local.invoked) > 0 ? ["*"] : []],
      [["lambda:InvokeFunction"], local.invoked],
    ])
    start = [[["codepipeline:StartPipelineExecution"], ["${local.arn}:codepipeline:${local.place}:${var.name}"]]]
    drift = [[["lambda:InvokeFunction"], [var.runner.functions.plan.arn]]]
    # A permission for each rule would fill the functions' own policies, which hold 20 KB.
    events = [[["lambda:InvokeFunction"], values(var.runner.functions)[*].arn]]
  }
  services = merge(
    { pipeline = "codepipeline", events = "events" },
    local.starts_by_event ? { start = "events" } : {},
    var.drift == null ? {} : { drift = "scheduler" },
  )
}

resource "aws_iam_role" "this" {
  for_each = local.services

  name                 = "${var.name}-${each.key}"
  permissions_boundary = var.permissions_boundary
  tags                 = var.tags
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "${each.value}.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "this" {
  for_each = local.services

  name = "tfrelay"
  role = aws_iam_role.this[each.key].name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for grant in local.grants[each.key] : { Effect = "Allow", Action = grant[0], Resource = grant[1] } if length(grant[1]) > 0]
  })
}

# IAM takes seconds to spread, and the first run would be denied.
resource "time_sleep" "iam" {
  create_duration = "15s"
  triggers        = { for name, policy in merge(aws_iam_role_policy.this, aws_iam_role_policy.polling) : name => policy.id }
}
