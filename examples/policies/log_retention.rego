# Logs that never expire cost more every month.
package main

warn contains message if {
	some resource in input.resource_changes
	resource.type == "aws_cloudwatch_log_group"
	"create" in resource.change.actions
	resource.change.after.retention_in_days == 0
	message := sprintf("%s keeps its logs for ever", [resource.address])
}
