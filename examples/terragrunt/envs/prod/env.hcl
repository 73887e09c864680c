locals {
  name   = "prod"
  region = "us-east-1"

  # Production takes them from a tag of the modules' repository.
  modules = "git::${get_env("MODULES_REPOSITORY")}"
  ref     = "?ref=v1.0.0"
}
