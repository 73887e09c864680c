variable "name" {
  description = "The prefix of every name."
  type        = string
}

variable "has_vpc_and_layer" {
  description = "Whether to make a VPC and a layer for the runner."
  type        = bool
}

variable "reviewer_policy_arn" {
  description = "The runner's policy for reviewers."
  type        = string
}

variable "artifact_bucket_arn" {
  description = "The bucket of the pipeline's artifacts, which the smoke test reads."
  type        = string
}
