locals {
  name   = "stg"
  region = "us-east-1"

  # Staging takes the modules as they are in this commit.
  modules = "${get_terragrunt_dir()}/../../modules"
  ref     = ""
}
