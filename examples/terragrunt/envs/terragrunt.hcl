locals {
  env = read_terragrunt_config(find_in_parent_folders("env.hcl")).locals
}

remote_state {
  backend = "s3"
  generate = {
    path      = "backend.tf"
    if_exists = "overwrite"
  }
  config = {
    bucket       = get_env("STATE_BUCKET")
    key          = "terragrunt/${path_relative_to_include()}.tfstate"
    region       = local.env.region
    use_lockfile = true
  }
}

generate "provider" {
  path      = "provider.tf"
  if_exists = "overwrite"
  contents  = <<-EOT
    provider "aws" {
      region = "${local.env.region}"
    }
  EOT
}

inputs = {
  name = "${local.env.name}-${basename(get_terragrunt_dir())}"
}
