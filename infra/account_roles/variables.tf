variable "name" {
  description = "The roles are NAME-plan and NAME-apply."
  type        = string
}

variable "runner_account_id" {
  description = "The account that the runner is in."
  type        = string
}

variable "runner_name" {
  description = "The runner's name."
  type        = string
}

variable "allow_previews" {
  description = "Whether the code of an open pull request may run as the role that reads."
  type        = bool
  default     = false
}
