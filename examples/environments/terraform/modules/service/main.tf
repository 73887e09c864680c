variable "name" {
  description = "The service's name, with its environment."
  type        = string
}

variable "log_days" {
  description = "How long logs are kept."
  type        = number
}

resource "aws_cloudwatch_log_group" "this" {
  name              = "/services/${var.name}"
  retention_in_days = var.log_days
}

resource "aws_sns_topic" "alerts" {
  name = "${var.name}-alerts"
}

resource "aws_ssm_parameter" "alerts" {
  name           = "/${var.name}/alerts-topic"
  type           = "String"
  insecure_value = aws_sns_topic.alerts.arn
}

output "alerts_topic" {
  description = "Where the service sends alerts."
  value       = aws_sns_topic.alerts.arn
}
