variable "effect" {
  description = "Allow or Deny."
  type        = string
}

variable "actions" {
  description = "The actions on the roles."
  type        = list(string)
}

variable "role_arns" {
  description = "The roles. Their number must be known at plan, and their ARNs need not be."
  type        = list(string)
}
