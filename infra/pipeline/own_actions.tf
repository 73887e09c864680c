# The user's own actions, before and after an environment's apply.
locals {
  own_action_defaults = {
    name = null, provider = null, configuration = {}, category = null, owner = "AWS", version = "1", role_arn = null, input_artifacts = null
  }
  # The pipeline's role is given what these need. Any other action brings a role.
  known_categories = { CodeBuild = "Test", Lambda = "Invoke", StepFunctions = "Invoke" }
  required_keys    = { CodeBuild = "ProjectName", Lambda = "FunctionName", StepFunctions = "StateMachineArn" }
  moments          = ["before_apply", "after_apply"]

  given_own_actions = flatten([for env in local.environments : [for moment in local.moments : [
    for action in flatten([env[moment][*]]) : merge(local.own_action_defaults, action, { env = env.name, moment = moment })
  ]]])

  own_actions = [for action in local.given_own_actions : merge(action, {
    category  = action.category == null ? lookup(local.known_categories, action.provider, null) : action.category
    namespace = null
    outputs   = []
    # A plan's own artifact is not offered, since it names the bundle.
    inputs = action.input_artifacts != null ? tolist(action.input_artifacts) : slice(
      tolist(["source", "apply-${action.env}"]), 0,
      !contains(["CodeBuild", "Lambda"], action.provider) ? 0 : action.moment == "after_apply" ? 2 : 1,
    )
  })]

  # By environment, and then by the name of the step.
  own_steps = { for env in local.environments : env.name => {
    for action in local.own_actions : "own-${action.name}" => merge(action, {
      configuration = merge(
        # CodeBuild must be told which of several artifacts holds the buildspec.
        action.provider == "CodeBuild" && length(action.inputs) > 1 ? { PrimarySource = action.inputs[0] } : {},
        action.configuration,
      )
    }) if action.env == env.name
  } }
  apply_steps = { for env in local.environments : env.name => concat(
    [for action in local.own_actions : "own-${action.name}" if action.env == env.name && action.moment == "before_apply"],
    ["apply"],
    [for action in local.own_actions : "own-${action.name}" if action.env == env.name && action.moment == "after_apply"],
  ) }

  own_targets = { for provider, key in local.required_keys : provider => [
    for action in local.own_actions : action.configuration[key] if action.provider == provider && !contains(local.actions_with_role, "${action.env}/${action.name}")
  ] }
  # A role's ARN may not be known yet, and its key is.
  actions_with_role = flatten([for env in local.environments : [for moment in local.moments : [
    for action in flatten([env[moment][*]]) : "${env.name}/${action.name}" if contains(keys(action), "role_arn")
  ]]])

  own_grants = [
    [
      ["codebuild:StartBuild", "codebuild:BatchGetBuilds", "codebuild:StartBuildBatch", "codebuild:BatchGetBuildBatches"],
      formatlist("${local.arn}:codebuild:${local.place}:project/%s", local.own_targets.CodeBuild),
    ],
    [["states:DescribeStateMachine", "states:StartExecution"], local.own_targets.StepFunctions],
    [["states:DescribeExecution"], [for arn in local.own_targets.StepFunctions : "${replace(arn, ":stateMachine:", ":execution:")}:*"]],
    [["sts:AssumeRole"], [for action in local.own_actions : action.role_arn if contains(local.actions_with_role, "${action.env}/${action.name}")]],
  ]
  own_functions = [
    for name in local.own_targets.Lambda : startswith(name, "arn:") ? name : "${local.arn}:lambda:${local.place}:function:${name}"
  ]
}
