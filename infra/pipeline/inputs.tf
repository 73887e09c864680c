# The inputs, with their defaults filled in.
locals {
  repository = merge({ connection_arn = null, name = null, branch = null, bucket = null, key = null }, var.repository)
  branch     = coalesce(local.repository.branch, "main")
  drift      = { every_hours = try(coalesce(var.drift.every_hours), 6), ignore = try(var.drift.ignore, null) }

  pull_request_defaults = {
    token_secret_arn = null, app_id = null, forge = "github", url = null, forge_in_vpc = false, environments = null
    allow_forks      = false, providers = null, policy_arns = null, secret_arns = [], state_arns = null, data_arns = []
  }
  # With no try, which would hide a list's length while one of its ARNs is not known yet.
  pull_requests = {
    for key, value in merge(local.pull_request_defaults, var.pull_requests) : key => value == null ? local.pull_request_defaults[key] : value
  }

  # An environment's keys by the kind of their value. The first group goes into the plan request as it is.
  plan_keys = {
    dir         = "string", workspace = "string", engine = "string", lockfile = "string", deferred = "string", only = "string"
    var_files   = "list", targets = "list", protect = "list", units = "list"
    vars        = "map", backend_config = "map", env = "map", secrets = "map"
    max_destroy = "number"
  }
  key_kinds = merge(local.plan_keys, {
    name  = "string", stack = "string", plan_role_arn = "string", apply_role_arn = "string", request = "string", approval = "string"
    apply = "map", role_arns = "map", fleet = "map", skip_approval_without_changes = "bool"

    approvers    = "number", deploy_hours = "list", time_zone = "string"
    before_apply = "actions", after_apply = "actions"
  })
  fleet_keys = ["accounts", "organizational_units", "regions", "workspaces", "role_name", "waves", "max_failures", "pause", "alarms"]
  apply_keys = ["allow_other_account", "allow_other_region", "max_destroy", "output_variables", "protect", "runner"]

  given_environments = [for env in var.environments : merge({ for key in keys(local.key_kinds) : key => null }, env)]
  environments = [for env in local.given_environments : merge(env, {
    name    = tostring(env.name)
    stack   = tostring(coalesce(env.stack, "${var.name}.${env.name}"))
    request = jsondecode(coalesce(env.request, "{}"))

    approvers = tonumber(coalesce(env.approvers, 1))
    # As the request's field has it.
    approval = lower(coalesce(env.approval, "always")) != "always" ? lower(env.approval) : coalesce(tobool(env.skip_approval_without_changes), false) ? "changes" : "always"
    role_arns = { for side in ["plan", "apply"] : side => env.role_arns == null ? null : {
      for glob, roles in env.role_arns : glob => try(roles[side], roles)
    } }
    fleets = { for side in ["plan", "apply"] : side => env.fleet == null ? null : {
      for key, value in env.fleet : key => try(value[side], value) if value != null
    } }
    # As Terraform's -var and -backend-config give them.
    vars           = env.vars == null ? null : { for name, value in env.vars : name => try(tostring(value), value) }
    backend_config = env.backend_config == null ? null : { for name, value in env.backend_config : name => try(tostring(value), value) }
  })]
}
