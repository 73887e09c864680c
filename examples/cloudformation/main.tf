resource "aws_cloudformation_stack" "events" {
  name          = "events"
  template_body = file("${path.module}/template.yaml")
}

# Read by name, so it fails until the stack exists: plan first with
# "targets": ["aws_cloudformation_stack.events"], then again without.
data "aws_cloudformation_stack" "events" {
  name = "events"
}

output "topic" {
  description = "The topic that the template made."
  value       = data.aws_cloudformation_stack.events.outputs["Topic"]
}
