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
  type = object({
    functions       = map(object({ name = string, arn = string }))
    bucket          = string
    topic_arn       = string
    approval_action = optional(string, "Approve")
    kms_key_arn     = optional(string)
    role_arns       = optional(map(string), {})
    for_previews    = optional(any)
  })
}

# Inputs with optional keys are not objects: an object type would drop a misspelt key without a word.
variable "repository" {
  description = "The source: `connection_arn` and `name` (owner/repo), a CodeCommit repository's `name` alone, or `bucket` and `key` of a zip. `branch` defaults to main."
  type        = map(string)

  validation {
    condition     = length(setsubtract(keys(merge(var.repository, {})), ["connection_arn", "name", "branch", "bucket", "key"])) == 0
    error_message = "The repository has no key ${join(" or ", setsubtract(keys(merge(var.repository, {})), ["connection_arn", "name", "branch", "bucket", "key"]))}. Its keys are connection_arn, name, branch, bucket and key."
  }

  validation {
    condition     = (try(var.repository.name, null) == null) == (try(var.repository.bucket, null) != null) && (try(var.repository.bucket, null) == null) == (try(var.repository.key, null) == null)
    error_message = "The repository needs either a name, or both a bucket and a key."
  }

  validation {
    condition     = (try(var.repository.connection_arn, null) != null) == can(regex("/", var.repository.name))
    error_message = "A name such as owner/repo goes with a connection_arn, and a CodeCommit repository's name without one."
  }
}

variable "environments" {
  description = "A list, promoted in its order. Each has a `name`. Its stack is PIPELINE.NAME, unless `stack` gives another. docs/pipeline.md has the other keys."
  type        = any

  validation {
    condition     = can(concat(var.environments, [])) && try(alltrue([for env in var.environments : can(keys(env))]), false)
    error_message = "The environments must be a list of objects, such as [{ name = \"prod\", dir = \"env/prod\" }]."
  }

  validation {
    condition     = length(setsubtract(flatten([for env in var.environments : try(keys(env), [])]), keys(local.key_kinds))) == 0
    error_message = "An environment has no key ${join(" or ", setsubtract(flatten([for env in var.environments : try(keys(env), [])]), keys(local.key_kinds)))}. Its keys are ${join(", ", keys(local.key_kinds))}."
  }

  validation {
    condition     = length(setsubtract(flatten([for env in var.environments : try(keys(env.apply), [])]), local.apply_keys)) == 0
    error_message = "An environment's apply has no key ${join(" or ", setsubtract(flatten([for env in var.environments : try(keys(env.apply), [])]), local.apply_keys))}. Its keys are ${join(", ", local.apply_keys)}."
  }

  validation {
    condition = alltrue(flatten([for env in var.environments : [
      for key, kind in local.key_kinds : {
        string  = can(tostring(env[key]))
        number  = can(tonumber(env[key]))
        bool    = can(tobool(env[key]))
        list    = can(tolist(env[key]))
        map     = can(keys(env[key]))
        actions = can(concat([for action in env[key] : keys(action)], env[key]))
      }[kind] if try(env[key], null) != null
    ]]))
    error_message = "An environment has a value of the wrong kind. The kinds are: ${join(", ", [for key, kind in local.key_kinds : "${key} a ${kind == "actions" ? "list of objects" : kind}" if anytrue([for env in var.environments : can(env[key])])])}."
  }

  validation {
    condition = alltrue(flatten([for env in var.environments : [
      for roles in try(values(env.role_arns), []) : can(tostring(roles)) || try(toset(keys(roles)) == toset(["plan", "apply"]), false)
    ]]))
    error_message = "Each of an environment's role_arns needs exactly the keys plan and apply, such as { \"prod/**\" = { plan = ARN, apply = ARN } }."
  }

  validation {
    condition     = length(setsubtract(flatten([for env in var.environments : try(keys(env.fleet), [])]), local.fleet_keys)) == 0
    error_message = "An environment's fleet has no key ${join(" or ", setsubtract(flatten([for env in var.environments : try(keys(env.fleet), [])]), local.fleet_keys))}. Its keys are ${join(", ", local.fleet_keys)}."
  }

  validation {
    condition     = alltrue([for env in var.environments : try(toset(keys(env.fleet.role_name)) == toset(["plan", "apply"]), true)])
    error_message = "A fleet's role_name needs exactly the keys plan and apply, such as { plan = \"tfrelay-plan\", apply = \"tfrelay-apply\" }."
  }

  validation {
    condition     = alltrue([for env in var.environments : contains(["always", "risky", "never"], try(lower(env.approval), "always"))])
    error_message = "An environment's approval must be always, risky or never."
  }

  validation {
    condition     = alltrue([for env in var.environments : try(env.approvers, null) == null || try(contains([1, 2], tonumber(env.approvers)) && try(lower(env.approval), "") != "never", false)])
    error_message = "An environment's approvers must be 1 or 2, and cannot go with an approval of never."
  }

  validation {
    condition = alltrue(flatten([for env in var.environments : [for moment in local.moments : [
      for action in flatten([lookup(env, moment, null)[*]]) :
      length(setsubtract(keys(action), keys(local.own_action_defaults))) == 0 && contains(keys(action), "name") && contains(keys(action), "provider")
    ]]]))
    error_message = "Each action of before_apply and after_apply needs a name and a provider. Its keys are ${join(", ", keys(local.own_action_defaults))}."
  }

  validation {
    condition = alltrue(flatten([for env in var.environments : [for moment in local.moments : [
      for action in flatten([lookup(env, moment, null)[*]]) :
      try(contains(keys(action.configuration), local.required_keys[action.provider]), length(setintersection(keys(action), ["role_arn", "category"])) == 2 && action.category != "Approval", false)
    ]]]))
    error_message = "An action's configuration needs ${join(", ", [for provider, key in local.required_keys : "${key} for ${provider}"])}. Any other provider needs a category and a role_arn. For a further approval, set approvers."
  }

  validation {
    condition = alltrue([for env in var.environments : try(
      length(distinct(concat(["Plan", "Apply"], flatten([for moment in local.moments : flatten([lookup(env, moment, null)[*]])[*].name])))) ==
      2 + length(flatten([for moment in local.moments : lookup(env, moment, null)[*]])), true
    )])
    error_message = "Each of an environment's own actions needs a name of its own, other than Plan and Apply."
  }

  validation {
    condition     = length(var.environments) >= 1 && length(var.environments) <= 16
    error_message = "Give 1 to 16 environments, since a pipeline has 50 stages at most."
  }

  validation {
    condition     = alltrue([for env in var.environments : can(regex("^[A-Za-z0-9][A-Za-z0-9_-]{0,29}$", env.name))]) && try(length(distinct(var.environments[*].name)) == length(var.environments), false)
    error_message = "Each environment needs a name of its own, of 1 to 30 letters, digits, hyphens and underscores."
  }

  validation {
    condition     = alltrue([for env in var.environments : try(env.request, null) == null || can(keys(jsondecode(env.request)))])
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

variable "keep_warm" {
  description = "Whether the plan and apply functions keep their providers on disk all the time, and not only around a release."
  type        = bool
  default     = false
  nullable    = false
}

variable "drift" {
  description = "Set to {} to check every environment for drift, with alarms. Optional keys: `every_hours` and `ignore`."
  type        = any
  default     = null

  validation {
    condition     = length(setsubtract(keys(merge(var.drift, {})), ["every_hours", "ignore"])) == 0
    error_message = "The drift has no key ${join(" or ", setsubtract(keys(merge(var.drift, {})), ["every_hours", "ignore"]))}. Its keys are every_hours and ignore."
  }

  validation {
    condition     = try(contains(range(1, 25), tonumber(try(coalesce(var.drift.every_hours), 6))), false)
    error_message = "The drift check's every_hours must be a whole number from 1 to 24."
  }
}

variable "pull_requests" {
  description = "Previews each pull request, and comments on it. It needs `token_secret_arn`; docs/pull-requests.md has the other keys."
  type        = any
  default     = null

  validation {
    condition     = length(setsubtract(keys(merge(var.pull_requests, {})), keys(local.pull_request_defaults))) == 0
    error_message = "The pull_requests has no key ${join(" or ", setsubtract(keys(merge(var.pull_requests, {})), keys(local.pull_request_defaults)))}. Its keys are ${join(", ", keys(local.pull_request_defaults))}."
  }

  validation {
    condition     = var.pull_requests == null || can(regex("^arn:[^:]+:secretsmanager:[^:]+:\\d+:secret:[^*?#]+-[A-Za-z0-9]{6}$", var.pull_requests.token_secret_arn))
    error_message = "The pull_requests needs token_secret_arn, the whole ARN of a secret in Secrets Manager. A parameter will not do, since ReadOnlyAccess reads those."
  }

  validation {
    condition     = var.pull_requests == null || try(var.repository.connection_arn != null, false)
    error_message = "CodePipeline starts on pull requests only for a repository with a connection_arn."
  }

  validation {
    condition     = var.pull_requests == null || var.runner.for_previews != null
    error_message = "For pull_requests, give the whole runner module as runner."
  }

  validation {
    condition     = contains(["github", "gitlab"], try(lower(var.pull_requests.forge), "github"))
    error_message = "The forge must be github or gitlab."
  }

  validation {
    condition     = try(var.pull_requests.url, null) == null || can(regex("^https?://[^@?]+$", var.pull_requests.url))
    error_message = "The url must be the API's base, such as https://HOST/api/v3 for GitHub Enterprise or https://HOST/api/v4 for GitLab."
  }

  validation {
    condition = alltrue(concat(
      [for key in ["environments", "providers", "policy_arns", "secret_arns", "state_arns", "data_arns"] : can(concat(var.pull_requests[key], [])) if try(var.pull_requests[key], null) != null],
      [for key in ["allow_forks", "forge_in_vpc"] : can(tobool(var.pull_requests[key])) if try(var.pull_requests[key], null) != null],
    ))
    error_message = "In pull_requests, allow_forks and forge_in_vpc are true or false, and environments, providers and each key that ends in _arns are lists."
  }

  validation {
    condition     = try(length(var.pull_requests.environments) > 0 && length(setsubtract(var.pull_requests.environments, var.environments[*].name)) == 0, true)
    error_message = "The environments of pull_requests must be one or more names of the pipeline's environments."
  }

  validation {
    condition     = try(!anytrue([for arn in var.pull_requests.policy_arns : can(regex("(AdministratorAccess|PowerUserAccess|FullAccess)$", arn))]), true)
    error_message = "The preview role runs the code of any pull request, so its policies must only read."
  }

  validation {
    condition     = try(!anytrue([for arn in var.pull_requests.data_arns : can(regex(":s3:::[*/]+$", arn))]), true)
    error_message = "The preview role runs the code of any pull request, so its data_arns may not hold every bucket."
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
