locals {
  artifacts  = [aws_s3_bucket.artifacts.arn, "${aws_s3_bucket.artifacts.arn}/*"]
  codecommit = "${local.arn}:codecommit:${local.place}:${coalesce(var.repository.name, "none")}"
  source_grant = {
    S3                       = [["s3:GetObject", "s3:GetObjectVersion", "s3:GetBucketVersioning"], try(["${local.arn}:s3:::${var.repository.bucket}", "${local.arn}:s3:::${var.repository.bucket}/${var.repository.key}"], [])]
    CodeCommit               = [["codecommit:GetBranch", "codecommit:GetCommit", "codecommit:GetRepository", "codecommit:UploadArchive", "codecommit:GetUploadArchiveStatus"], [local.codecommit]]
    CodeStarSourceConnection = [["codeconnections:UseConnection", "codestar-connections:UseConnection"], [var.repository.connection_arn]]
  }[local.source_kind]

  # Each is actions and their resources.
  grants = {
    pipeline = [
      local.source_grant,
      [["s3:GetObject", "s3:GetObjectVersion", "s3:GetBucketVersioning", "s3:PutObject", "s3:PutObjectAcl"], local.artifacts],
      [["kms:Decrypt", "kms:GenerateDataKey"], var.kms_key_arn[*]],
      [["lambda:InvokeFunction"], local.custom ? [] : values(var.runner.functions)[*].arn],
    ]
    start = [[["codepipeline:StartPipelineExecution"], ["${local.arn}:codepipeline:${local.place}:${var.name}"]]]
    drift = [[["lambda:InvokeFunction"], [var.runner.functions.plan.arn]]]
  }
  services = merge(
    { pipeline = "codepipeline" },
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
