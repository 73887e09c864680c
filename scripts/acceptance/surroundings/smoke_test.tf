# The pipeline's own action after stg's apply.
resource "aws_iam_role" "smoke" {
  name = "${var.name}-smoke"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "codebuild.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "smoke" {
  role = aws_iam_role.smoke.name
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = ["s3:GetObject", "s3:GetObjectVersion"], Resource = "${var.artifact_bucket_arn}/*" }]
  })
}

resource "aws_codebuild_project" "smoke" {
  name         = "${var.name}-smoke"
  service_role = aws_iam_role.smoke.arn

  source {
    type = "CODEPIPELINE"
    buildspec = yamlencode({
      version = 0.2
      phases  = { build = { commands = ["grep --recursive --include outputs.json alerts_topic /codebuild/output"] } }
    })
  }

  artifacts {
    type = "CODEPIPELINE"
  }

  environment {
    type         = "LINUX_CONTAINER"
    image        = "aws/codebuild/amazonlinux-x86_64-standard:5.0"
    compute_type = "BUILD_GENERAL1_SMALL"
  }

  logs_config {
    cloudwatch_logs {
      status = "DISABLED"
    }
  }
}
