terraform {
  backend "s3" {
    key = "queues.tfstate"
  }
}

locals {
  settings = lookup(jsondecode(file("${path.module}/settings.json")), terraform.workspace, { retention_days = 1 })
}

data "external" "name" {
  program = ["${path.module}/scripts/queue_name.py"]
  query   = { workspace = terraform.workspace, purpose = "Orders" }
}

resource "aws_ssm_parameter" "queue" {
  name           = "/queues/${data.external.name.result.name}"
  type           = "String"
  insecure_value = jsonencode(local.settings)

  provisioner "local-exec" {
    command     = "printf %s \"$SETTINGS\" | jq .retention_days"
    environment = { SETTINGS = self.insecure_value }
  }
}

output "parameter" {
  value = aws_ssm_parameter.queue.name
}
