variable "name" {
  description = "The pipeline's name."
  type        = string

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,25}$", var.name))
    error_message = "The name must be 1 to 26 lower-case letters, digits and hyphens, starting with a letter."
  }
}

variable "runner" {
  description = "The runner module."
  type        = object({ functions = map(object({ name = string, arn = string })), topic_arn = string })
}

variable "repository" {
  description = "The source: `connection_arn` and `name` (owner/repo), a CodeCommit repository's `name` alone, or `bucket` and `key` of a zip."
  type = object({
    connection_arn = optional(string)
    name           = optional(string)
    branch         = optional(string, "main")
    bucket         = optional(string)
    key            = optional(string)
  })

  validation {
    condition     = (var.repository.name == null) == (var.repository.bucket != null) && (var.repository.bucket == null) == (var.repository.key == null)
    error_message = "The repository needs either a name, or both a bucket and a key."
  }

  validation {
    condition     = (var.repository.connection_arn != null) == can(regex("/", var.repository.name))
    error_message = "A name such as owner/repo goes with a connection_arn, and a CodeCommit repository's name without one."
  }
}

variable "environments" {
  description = "Promoted in this order. The name is also the stack's, unless `stack` gives another. `request` is JSON with any further fields of the plan request."
  type = list(object({
    name           = string
    stack          = optional(string)
    dir            = optional(string)
    var_files      = optional(list(string))
    vars           = optional(map(string))
    backend_config = optional(map(string))
    plan_role_arn  = optional(string)
    apply_role_arn = optional(string)
    request        = optional(string, "{}")
  }))

  validation {
    condition     = length(var.environments) >= 1 && length(var.environments) <= 16
    error_message = "Give 1 to 16 environments, since a pipeline has 50 stages at most."
  }

  validation {
    condition     = alltrue([for env in var.environments : can(regex("^[A-Za-z0-9][A-Za-z0-9_-]{0,29}$", env.name))]) && length(distinct(var.environments[*].name)) == length(var.environments)
    error_message = "Each environment needs a name of its own, of 1 to 30 letters, digits, hyphens and underscores."
  }

  validation {
    condition     = alltrue([for env in var.environments : can(keys(jsondecode(env.request)))])
    error_message = "An environment's request must be a JSON object, such as jsonencode({ max_destroy = 0 })."
  }
}

variable "action" {
  description = "The kind of pipeline action: `lambda` or `custom`."
  type        = string
  default     = "lambda"

  validation {
    condition     = contains(["lambda", "custom"], var.action)
    error_message = "The action must be lambda or custom."
  }
}

variable "create_action_type" {
  description = "Whether this pipeline registers the custom action's type. Only one in an account and region may."
  type        = bool
  default     = true
}

variable "start_on_commit" {
  description = "Whether a new commit or object starts the pipeline. An S3 source must send its events to EventBridge."
  type        = bool
  default     = true
}

variable "drift" {
  description = "Set to {} to check every environment for drift, with alarms."
  type        = object({ every_hours = optional(number, 6), ignore = optional(list(string)) })
  default     = null

  validation {
    condition     = try(contains(range(1, 25), var.drift.every_hours), true)
    error_message = "The drift check's every_hours must be a whole number from 1 to 24."
  }
}

variable "kms_key_arn" {
  description = "A key for the pipeline's artifacts, in place of the AWS managed one."
  type        = string
  default     = null
}

variable "permissions_boundary" {
  description = "ARN of a permissions boundary for every role."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for every resource."
  type        = map(string)
  default     = {}
}
