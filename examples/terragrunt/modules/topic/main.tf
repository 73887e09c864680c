variable "name" {
  description = "The topic's name."
  type        = string
}

resource "aws_sns_topic" "this" {
  name = var.name
}

output "topic" {
  description = "The topic's ARN."
  value       = aws_sns_topic.this.arn
}
