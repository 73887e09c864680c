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
  default     = null

  validation {
    condition     = var.package == null || try(fileexists(var.package), false)
    error_message = "The package does not exist. Run `make package`, and give the path of dist/tfrelay.zip."
  }
}

variable "image_uri" {
  description = "In place of `package`: the image that `make image` builds, in an ECR repository of this region. Name it by digest or by a tag that never moves."
  type        = string
  default     = null

  validation {
    condition     = (var.image_uri == null) != (var.package == null)
    error_message = "Give either package or image_uri."
  }

  validation {
    condition     = var.image_uri == null || can(regex(local.image_pattern, var.image_uri))
    error_message = "The image_uri must read like 111122223333.dkr.ecr.us-east-1.amazonaws.com/tfrelay:1, or end in @sha256:DIGEST."
  }

  validation {
    condition     = var.image_uri == null || length(var.layers) == 0
    error_message = "A function that runs an image takes no layers. Put their programs into the image."
  }
}

variable "architecture" {
  description = "The processor. A package from `make package` says which, so give it only for another one or for an image. The default is then x86_64."
  type        = string
  default     = null

  validation {
    condition     = contains(["x86_64", "arm64"], coalesce(var.architecture, "x86_64"))
    error_message = "The architecture must be x86_64 or arm64."
  }

  validation {
    condition     = length(distinct(compact([var.architecture, local.package_architecture]))) < 2
    error_message = "The package was built for ${coalesce(local.package_architecture, "another processor")}. Leave architecture out, or build the package on that other processor."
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

variable "state_arns" {
  description = "The S3 objects that a plan may read as state, such as arn:aws:s3:::BUCKET/*. The default is every object whose key ends in .tfstate."
  type        = list(string)
  default     = null
}

variable "data_arns" {
  description = "The other S3 objects, tables, secure parameters and secrets that a plan may read. Whoever commits can then read those too."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "plan_reads_secrets" {
  description = "Lets a plan read every secret and secure parameter, and decrypt through any of AWS's services. Whoever commits can then read those too."
  type        = bool
  default     = false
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

# Inputs with optional keys are maps: an object type would drop a misspelt key without a word.
variable "assumable_role_arns" {
  description = "Roles that role_arn or a provider may assume, in this account or others: lists under `plan`, `apply` and `plan_and_apply`."
  type        = map(list(string))
  default     = {}

  validation {
    condition     = length(setsubtract(keys(merge(var.assumable_role_arns, {})), ["plan", "apply", "plan_and_apply"])) == 0
    error_message = "The assumable_role_arns has no key ${join(" or ", setsubtract(keys(merge(var.assumable_role_arns, {})), ["plan", "apply", "plan_and_apply"]))}. Its keys are plan, apply and plan_and_apply."
  }

  validation {
    condition     = length(try(setintersection(var.assumable_role_arns.plan, var.assumable_role_arns.apply), [])) == 0
    error_message = "A role that applies must not be one that the plan function can assume, since unapproved code runs there. To accept that for a role, list it under plan_and_apply alone."
  }
}

variable "profiles" {
  description = "For code that names an AWS profile: each profile's name, with the role that it stands for at `plan` and at `apply`."
  type        = map(map(string))
  default     = {}

  validation {
    condition = alltrue([
      for name, roles in var.profiles :
      can(regex("^[\\w.@+-]+$", name)) && toset(keys(roles)) == toset(["plan", "apply"]) && alltrue([for arn in roles : can(regex("^arn:[^:]+:iam::\\d+:role/\\S+$", arn))])
    ])
    error_message = "Each of profiles needs a name without spaces, and exactly the keys plan and apply, each with a role's ARN."
  }

  validation {
    condition     = length(setsubtract(setintersection([for roles in var.profiles : try(roles.plan, "")], [for roles in var.profiles : try(roles.apply, "-")]), try(coalesce(var.assumable_role_arns.plan_and_apply), []))) == 0
    error_message = "A role that applies must not be one that plans, since unapproved code runs there. To accept that for a role, list it under plan_and_apply in assumable_role_arns."
  }
}

variable "plan_roles" {
  description = "For code that names a role in `assume_role` or `iam_role`: each such role's ARN, with the ARN of the role that plans in its place. `*` as the account of both means any account."
  type        = map(string)
  default     = {}

  validation {
    condition = alltrue([
      for in_code, at_plan in var.plan_roles :
      try(regex("^(arn:[^:]+:iam::(?:\\d{12}|[*])):role/[\\w+=,.@/-]+$", in_code) == regex("^(arn:[^:]+:iam::(?:\\d{12}|[*])):role/[\\w+=,.@/-]+$", at_plan), false)
    ])
    error_message = "Each of plan_roles needs two ARNs of roles in one account, or with * as the account of both."
  }

  validation {
    condition = length(setsubtract(
      setintersection(concat(values(var.plan_roles), try(coalesce(var.assumable_role_arns.plan), [])), concat(keys(var.plan_roles), try(coalesce(var.assumable_role_arns.apply), []))),
      try(coalesce(var.assumable_role_arns.plan_and_apply), []),
    )) == 0 || length(var.plan_roles) == 0
    error_message = "A role that applies must not be one that plans, since unapproved code runs there. To accept that for a role, list it under plan_and_apply in assumable_role_arns."
  }
}

variable "store_admin_arns" {
  description = "Roles and users that may read the store's private/, as in recovering a rescued state. They still need a policy of their own that allows it. `*` matches anything."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for arn in var.store_admin_arns : can(regex("^arn:[^:]+:iam::\\d+:(root$|role/|user/)", arn))])
    error_message = "Each of store_admin_arns must be the ARN of a role or a user, not of a session."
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
    condition     = alltrue([for key, path in var.tools : can(regex("^(terraform|tofu|terragrunt|conftest)/\\d+\\.\\d+\\.\\d+[\\w.-]*$", key)) && fileexists(path)])
    error_message = "Each key of tools must read like terragrunt/1.0.6, and each value must be an existing file."
  }
}

variable "policy_dir" {
  description = "A local folder of Rego policies, with any JSON or YAML data, that every plan must pass, whatever its source says."
  type        = string
  default     = null

  validation {
    condition     = var.policy_dir == null || try(length(fileset(var.policy_dir, "**/*.rego")) > 0, false)
    error_message = "The policy_dir holds no .rego file."
  }
}

variable "codebuild" {
  description = "The two CodeBuild projects that take the plans and the applies that Lambda cannot hold. Optional keys: `timeout_minutes` and `compute_type`. With null there are none, and a slow create is refused."
  type        = map(string)
  default     = {}

  validation {
    condition     = length(setsubtract(keys(merge(var.codebuild, {})), ["timeout_minutes", "compute_type"])) == 0
    error_message = "The codebuild has no key ${join(" or ", setsubtract(keys(merge(var.codebuild, {})), ["timeout_minutes", "compute_type"]))}. Its keys are timeout_minutes and compute_type."
  }

  validation {
    condition     = try(var.codebuild.timeout_minutes >= 20 && var.codebuild.timeout_minutes <= 1380, try(var.codebuild.timeout_minutes, null) == null)
    error_message = "The build's timeout_minutes must be from 20 to 1380, since a pipeline action lasts a day at most."
  }
}

variable "fan_out" {
  description = "Spreads large runs over Step Functions, with at most this many workers at once for each run. Each worker runs two or three units."
  type        = number
  default     = null

  validation {
    condition     = var.fan_out == null || contains(range(1, 41), coalesce(var.fan_out, 1))
    error_message = "The fan_out must be a whole number from 1 to 40, since a Map state runs no more at once. Leave it out to keep every run in one function."
  }
}

variable "sizing" {
  description = "Each function's `memory` and temporary `storage` in MB, and its `timeout` in seconds. The defaults fit the AWS provider."
  type        = map(number)
  default     = {}

  validation {
    condition     = length(setsubtract(keys(merge(var.sizing, {})), ["memory", "storage", "timeout"])) == 0
    error_message = "The sizing has no key ${join(" or ", setsubtract(keys(merge(var.sizing, {})), ["memory", "storage", "timeout"]))}. Its keys are memory, storage and timeout."
  }

  validation {
    condition     = try(var.sizing.memory >= 1024 && var.sizing.memory <= 10240, true) && try(var.sizing.storage >= 2048 && var.sizing.storage <= 10240, true)
    error_message = "The memory must be from 1024 to 10240 MB and the storage from 2048 to 10240 MB."
  }

  validation {
    condition     = try(var.sizing.timeout >= 60, true)
    error_message = "The timeout must be at least 60 seconds, of which a third is kept for draining."
  }
}

variable "layers" {
  description = "Layer versions for the plan and apply functions. Programs in a layer's bin/ are on Terraform's PATH."
  type        = list(string)
  default     = []

  validation {
    condition     = length(var.layers) <= 5 && alltrue([for arn in var.layers : can(regex("^arn:[^:]+:lambda:.+:layer:[^:]+:\\d+$", arn))])
    error_message = "Give at most 5 layers, each by an ARN that ends in its version."
  }
}

variable "environment_variables" {
  description = "For the plan and apply functions and the build, and so for Terraform. They are not secret."
  type        = map(string)
  default     = {}

  validation {
    condition     = !anytrue([for name in keys(var.environment_variables) : can(regex(local.reserved_variables, name))])
    error_message = "Lambda or this module sets ${join(" and ", [for name in keys(var.environment_variables) : name if can(regex(local.reserved_variables, name))])}. Remove it from environment_variables."
  }
}

variable "run_doctor" {
  description = "Whether `terraform apply` checks each function from the inside, and fails if one is not ready."
  type        = bool
  default     = true
}

variable "force_destroy" {
  description = "Whether `terraform destroy` empties the store, with its reports and any rescued state."
  type        = bool
  default     = false
}

variable "chat" {
  description = "Whether to make a topic for Slack or Teams, with messages in the format of Amazon Q Developer."
  type        = bool
  default     = false
  nullable    = false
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
  type        = any
  default     = null

  validation {
    condition     = length(setsubtract(keys(merge(var.vpc, {})), ["id", "subnet_ids", "security_group_ids"])) == 0
    error_message = "The vpc has no key ${join(" or ", setsubtract(keys(merge(var.vpc, {})), ["id", "subnet_ids", "security_group_ids"]))}. Its keys are id, subnet_ids and security_group_ids."
  }

  validation {
    condition     = var.vpc == null || try(var.vpc.id != null && length(var.vpc.subnet_ids) > 0 && length(var.vpc.security_group_ids) > 0, false)
    error_message = "The vpc needs its id, at least one of subnet_ids and one of security_group_ids."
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
