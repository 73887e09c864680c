variable "name" {
  description = "Prefix for the functions, the roles and the store."
  type        = string

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{0,29}$", var.name))
    error_message = "The name must be 1 to 30 lower-case letters, digits and hyphens, starting with a letter."
  }
}

variable "package" {
  description = "Path of the zip that `make package` writes."
  type        = string

  validation {
    condition     = fileexists(var.package)
    error_message = "The package does not exist. Run `make package`, and give the path of dist/tfrelay.zip."
  }
}

variable "architecture" {
  description = "The processor that the package was built for."
  type        = string
  default     = "x86_64"

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "The architecture must be x86_64 or arm64."
  }
}

variable "plan_policy_arns" {
  description = "What Terraform may read when it plans, state included. The default is AWS's ReadOnlyAccess."
  type        = list(string)
  default     = null

  validation {
    condition     = alltrue([for arn in coalesce(var.plan_policy_arns, []) : !can(regex("(AdministratorAccess|PowerUserAccess|FullAccess)$", arn))])
    error_message = "The plan role runs unapproved code, so its policies must only read."
  }
}

variable "apply_policy_arns" {
  description = "What Terraform may change when it applies, state included."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for arn in var.apply_policy_arns : can(regex("^arn:[^:]+:iam::[^:]+:policy/", arn))])
    error_message = "Each of apply_policy_arns must be the ARN of an IAM policy."
  }
}

variable "assumable_role_arns" {
  description = "Roles that a request's role_arn may name, in this account or others."
  type        = object({ plan = optional(list(string), []), apply = optional(list(string), []) })
  default     = {}

  validation {
    condition     = length(setintersection(var.assumable_role_arns.plan, var.assumable_role_arns.apply)) == 0
    error_message = "A role that applies must not be one that the plan function can assume."
  }
}

variable "secret_arns" {
  description = "Parameters and secrets that a request's secrets may name, and the KMS keys that protect them."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for arn in var.secret_arns : can(regex("^arn:[^:]+:(ssm|secretsmanager|kms):", arn))])
    error_message = "Each of secret_arns must be the ARN of an SSM parameter, a secret or a KMS key."
  }
}

variable "tools" {
  description = "Programs for the store's tools/, as `name/version` to a local path: `terragrunt/1.0.6`, `terraform/1.9.8`."
  type        = map(string)
  default     = {}

  validation {
    condition     = alltrue([for key, path in var.tools : can(regex("^(terraform|tofu|terragrunt)/\\d+\\.\\d+\\.\\d+[\\w.-]*$", key)) && fileexists(path)])
    error_message = "Each key of tools must read like terragrunt/1.0.6, and each value must be an existing file."
  }
}

variable "policy_dir" {
  description = "A local folder of Rego policies that every plan must pass, whatever its source says."
  type        = string
  default     = null

  validation {
    condition     = var.policy_dir == null || try(length(fileset(var.policy_dir, "**/*.rego")) > 0, false)
    error_message = "The policy_dir holds no .rego file."
  }
}

variable "codebuild" {
  description = "Set to {} for a CodeBuild project that takes the applies that one invocation cannot hold."
  type        = object({ timeout_minutes = optional(number, 480), compute_type = optional(string, "BUILD_GENERAL1_MEDIUM") })
  default     = null

  validation {
    condition     = try(var.codebuild.timeout_minutes >= 20 && var.codebuild.timeout_minutes <= 1380, true)
    error_message = "The build's timeout_minutes must be from 20 to 1380, since a pipeline action lasts a day at most."
  }
}

variable "sizing" {
  description = "Each function's memory and temporary storage in MB, and its timeout in seconds. The defaults fit the AWS provider."
  type        = object({ memory = optional(number, 3008), storage = optional(number, 10240), timeout = optional(number, 900) })
  default     = {}

  validation {
    condition     = var.sizing.memory >= 1024 && var.sizing.memory <= 10240 && var.sizing.storage >= 2048 && var.sizing.storage <= 10240
    error_message = "The memory must be from 1024 to 10240 MB and the storage from 2048 to 10240 MB."
  }

  validation {
    condition     = var.sizing.timeout >= 60
    error_message = "The timeout must be at least 60 seconds, of which a third is kept for draining."
  }
}

variable "retention_days" {
  description = "How long reports, journals and logs are kept."
  type        = number
  default     = 365

  validation {
    condition     = contains([60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653], var.retention_days)
    error_message = "The retention_days must be one of CloudWatch Logs' periods from 60 on, such as 90, 365 or 731."
  }
}

variable "kms_key_arn" {
  description = "A key for the store, the logs and the topic. Its policy must admit CloudWatch Logs and CloudWatch alarms."
  type        = string
  default     = null

  validation {
    condition     = var.kms_key_arn == null || can(regex("^arn:[^:]+:kms:[^:]+:\\d+:key/", var.kms_key_arn))
    error_message = "The kms_key_arn must be the ARN of a key, not an alias or an id."
  }
}

variable "vpc" {
  description = "Runs plans and applies in these subnets. They need a route to AWS's APIs and to wherever modules and providers come from."
  type        = object({ id = string, subnet_ids = list(string), security_group_ids = list(string) })
  default     = null

  validation {
    condition     = try(length(var.vpc.subnet_ids) > 0 && length(var.vpc.security_group_ids) > 0, true)
    error_message = "The vpc needs at least one subnet and one security group."
  }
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
