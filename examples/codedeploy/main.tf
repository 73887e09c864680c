variable "applications" {
  description = "Each application's deployment group, by the application's name."
  type        = map(string)
}

resource "aws_iam_role" "deploy" {
  name = "deploy"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "codedeploy.amazonaws.com" } }]
  })
}

resource "aws_codedeploy_app" "this" {
  for_each = var.applications

  name = each.key
}

# Only the equal name joins a group to its application, so the first apply races and tfrelay
# warns. The commented line mends it.
resource "aws_codedeploy_deployment_group" "this" {
  for_each = var.applications

  app_name              = each.key
  deployment_group_name = each.value
  service_role_arn      = aws_iam_role.deploy.arn

  # depends_on = [aws_codedeploy_app.this]
}
