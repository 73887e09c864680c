locals {
  checked = { for env in local.environments : env.name => env if var.drift != null }
  alarms = { for pair in setproduct(keys(local.checked), ["failing", "stopped"]) : join("-", pair) => {
    stack   = local.checked[pair[0]].stack
    failing = pair[1] == "failing"
  } }
}

resource "aws_scheduler_schedule" "drift" {
  for_each = local.checked

  name                = "${var.name}-${each.key}-drift"
  schedule_expression = "rate(${local.drift.every_hours} hours)"

  # Spreads the stacks out.
  flexible_time_window {
    mode                      = "FLEXIBLE"
    maximum_window_in_minutes = 30
  }

  target {
    arn      = var.runner.functions.plan.arn
    role_arn = aws_iam_role.this["drift"].arn
    # jsonencode escapes < and >, and Scheduler would not see its placeholder.
    input = replace(
      jsonencode(merge(local.named_requests[each.key].drift, { command = "drift", scheduled_time = "@TIME@" })),
      "@TIME@", "<aws.scheduler.scheduled-time>",
    )

    retry_policy {
      maximum_retry_attempts       = 2
      maximum_event_age_in_seconds = 900
    }
  }

  # A new schedule fires at once.
  depends_on = [time_sleep.iam, aws_s3_object.settings]
}

resource "aws_cloudwatch_metric_alarm" "drift" {
  for_each = local.alarms

  alarm_name          = "${var.name}-drift-${each.key}"
  alarm_description   = "The drift check of ${each.value.stack} ${each.value.failing ? "is failing" : "has given no verdict for three periods"}."
  namespace           = "tfrelay"
  metric_name         = each.value.failing ? "Failures" : "Verdicts"
  dimensions          = { Command = "drift", Stack = each.value.stack }
  statistic           = "Sum"
  period              = local.drift.every_hours * 3600
  evaluation_periods  = each.value.failing ? 1 : 3
  comparison_operator = each.value.failing ? "GreaterThanOrEqualToThreshold" : "LessThanThreshold"
  threshold           = 1
  alarm_actions       = [var.runner.topic_arn]
  tags                = var.tags

  # Missing data as a breach would go off before the first check. An alarm begins without data, and
  # acts only when it returns to that state.
  treat_missing_data        = each.value.failing ? "ignore" : "missing"
  insufficient_data_actions = each.value.failing ? [] : [var.runner.topic_arn]
}
