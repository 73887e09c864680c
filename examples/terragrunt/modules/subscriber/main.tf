variable "name" {
  description = "The subscriber's name."
  type        = string
}

variable "topic" {
  description = "The ARN of the topic that it listens to."
  type        = string
}

resource "aws_ssm_parameter" "topic" {
  name           = "/${var.name}/topic"
  type           = "String"
  insecure_value = var.topic
}
