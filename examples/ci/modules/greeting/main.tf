terraform {
  required_version = ">= 1.10"
}

variable "name" {
  description = "Who is greeted."
  type        = string
}

output "text" {
  description = "The greeting."
  value       = "Hello, ${var.name}"
}
