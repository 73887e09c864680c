# An action's configuration holds 1,000 characters, so the requests' fields are kept in the store.
locals {
  # CodePipeline fills in its variables only in the action. A failure is reported by the action's stack.
  in_action = { for name, requests in local.requests : name => { for command, fields in requests : command => {
    for field, value in fields : field => value
    if value != null && (field == "stack" || strcontains(jsonencode(value), "#{"))
  } } }

  settings = { for pair in setproduct(local.environments[*].name, var.drift == null ? ["plan", "apply"] : ["plan", "apply", "drift"]) :
    "${var.name}.${pair[0]}.${pair[1]}" => { env = pair[0], command = pair[1] }
  }
  named_requests = { for name, requests in local.in_action : name => {
    for command, fields in requests : command => merge(fields, { settings = "${var.name}.${name}.${command}" })
  } }

  fleet_checks = {
    for pair in setproduct([for env in local.environments : env.name if env.fleet != null], ["plan", "apply"]) :
    "${var.name}.${pair[0]}.${pair[1]}" => pair[1] if try(local.runner.run_doctor, false)
  }
}

resource "aws_s3_object" "settings" {
  for_each = local.settings

  bucket = var.runner.bucket
  key    = "settings/${each.key}.json"
  # The stack is here too, so that `--settings` alone picks the environment's table in tfrelay.toml.
  content = jsonencode({
    for field, value in local.requests[each.value.env][each.value.command] : field => value
    if value != null && !strcontains(jsonencode(value), "#{")
  })

  override_provider {
    default_tags {
      tags = {}
    }
  }
}

# A fleet whose accounts cannot be listed, or whose roles cannot be assumed, fails `terraform apply` with the reason.
resource "aws_lambda_invocation" "fleet_doctor" {
  for_each = local.fleet_checks

  function_name = var.runner.functions[each.value].name
  input         = jsonencode({ command = "doctor", settings = each.key, wait_seconds = 120 })
  triggers      = { settings = sha256(aws_s3_object.settings[each.key].content) }
}
