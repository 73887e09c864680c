variable "log_days" {
  description = "How long logs are kept."
  type        = number
}

module "service" {
  source = "../../modules/service"

  name     = "shop-stg"
  log_days = var.log_days
}

output "alerts_topic" {
  description = "Where the service sends alerts."
  value       = module.service.alerts_topic
}
