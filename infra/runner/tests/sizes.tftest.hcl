# IAM allows a role 10,240 characters of inline policies, and a managed policy 6,144.
mock_provider "aws" {
  override_during = plan

  mock_data "aws_partition" {
    defaults = { partition = "aws-us-gov" }
  }

  mock_data "aws_region" {
    defaults = { region = "ap-southeast-2" }
  }

  mock_data "aws_caller_identity" {
    defaults = { account_id = "111122223333" }
  }

  mock_resource "aws_s3_bucket" {
    defaults = { arn = "arn:aws-us-gov:s3:::a-name-of-thirty-letters-in-it-20270102070908292600000001" }
  }

  mock_resource "aws_cloudwatch_log_group" {
    defaults = { arn = "arn:aws-us-gov:logs:ap-southeast-2:111122223333:log-group:/aws/codebuild/a-name-of-thirty-letters-in-it-apply" }
  }

  mock_resource "aws_sns_topic" {
    defaults = { arn = "arn:aws-us-gov:sns:ap-southeast-2:111122223333:a-name-of-thirty-letters-in-it-chat" }
  }

  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws-us-gov:iam::111122223333:role/any" }
  }

  mock_resource "aws_iam_policy" {
    defaults = { arn = "arn:aws-us-gov:iam::111122223333:policy/any" }
  }

  mock_resource "aws_lambda_function" {
    defaults = { arn = "arn:aws-us-gov:lambda:ap-southeast-2:111122223333:function:any" }
  }

  mock_resource "aws_cloudwatch_event_rule" {
    defaults = { arn = "arn:aws-us-gov:events:ap-southeast-2:111122223333:rule/any" }
  }
}

run "the_longest_name_with_every_option_leaves_room_for_pipelines_and_lists" {
  command = plan

  variables {
    name               = "a-name-of-thirty-letters-in-it"
    image_uri          = "111122223333.dkr.ecr.ap-southeast-2.amazonaws.com/tfrelay:1"
    kms_key_arn        = "arn:aws-us-gov:kms:ap-southeast-2:111122223333:key/39e4c34d-e13a-4e94-a886-ea67651bf042"
    vpc                = { id = "vpc-1", subnet_ids = ["subnet-1"], security_group_ids = ["sg-1"] }
    fan_out            = 2
    chat               = true
    plan_reads_secrets = true
  }

  assert {
    condition     = alltrue([for policy in aws_iam_role_policy.this : length(policy.policy) < 10240 - 1000])
    error_message = "The inline policies have ${jsonencode({ for role, policy in aws_iam_role_policy.this : role => length(policy.policy) })} characters."
  }

  assert {
    condition     = length(aws_iam_policy.plan_reads.policy) < 6144 - 1000
    error_message = "The policy that denies data has ${length(aws_iam_policy.plan_reads.policy)} characters."
  }
}
