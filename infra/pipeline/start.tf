locals {
  # A connection starts the pipeline by itself.
  starts_by_event = var.start_on_commit && local.source_kind != "CodeStarSourceConnection"
}

resource "aws_cloudwatch_event_rule" "start" {
  count = local.starts_by_event ? 1 : 0

  name = "${var.name}-start"
  tags = var.tags
  event_pattern = (local.source_kind == "S3"
    ? jsonencode({ source = ["aws.s3"], detail-type = ["Object Created"], detail = { bucket = { name = [local.repository.bucket] }, object = { key = [local.repository.key] } } })
    : jsonencode({ source = ["aws.codecommit"], resources = [local.codecommit], detail = { event = ["referenceCreated", "referenceUpdated"], referenceType = ["branch"], referenceName = [local.branch] } })
  )
}

resource "aws_cloudwatch_event_target" "start" {
  count = local.starts_by_event ? 1 : 0

  rule     = aws_cloudwatch_event_rule.start[0].name
  arn      = aws_codepipeline.this.arn
  role_arn = aws_iam_role.this["start"].arn
}
