# What the first guide has a person make, and what the checks need besides.
data "aws_partition" "current" {}
data "aws_caller_identity" "current" {}

resource "aws_s3_bucket" "this" {
  for_each = toset(["state", "source"])

  bucket        = "${var.name}-${each.key}"
  force_destroy = true
}

resource "aws_s3_bucket_versioning" "this" {
  for_each = aws_s3_bucket.this

  bucket = each.value.bucket

  versioning_configuration {
    status = "Enabled"
  }
}

resource "aws_s3_object" "source" {
  bucket = aws_s3_bucket_versioning.this["source"].bucket
  key    = "source.zip"
  source = "${path.root}/source.zip"
}

resource "aws_iam_role" "people" {
  for_each = toset(["reviewer", "probe"])

  name = "${var.name}-${each.key}"
  # A check gives the probe its policies.
  force_detach_policies = true
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { AWS = "arn:${data.aws_partition.current.partition}:iam::${data.aws_caller_identity.current.account_id}:root" }
    }]
  })
}

resource "aws_iam_role_policy_attachment" "reviewer" {
  role       = aws_iam_role.people["reviewer"].name
  policy_arn = var.reviewer_policy_arn
}

# Nothing writes this metric, so the alarm stays firing.
resource "aws_cloudwatch_metric_alarm" "firing" {
  alarm_name          = "${var.name}-firing"
  namespace           = var.name
  metric_name         = "Missing"
  statistic           = "Sum"
  period              = 60
  evaluation_periods  = 1
  comparison_operator = "LessThanThreshold"
  threshold           = 1
  treat_missing_data  = "breaching"
}

resource "aws_lambda_layer_version" "this" {
  count = var.has_vpc_and_layer ? 1 : 0

  layer_name = var.name
  filename   = "${path.root}/layer.zip"
}
