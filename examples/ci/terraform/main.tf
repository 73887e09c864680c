terraform {
  required_version = ">= 1.10"

  required_providers {
    random = {
      source  = "hashicorp/random"
      version = "~> 3.9"
    }
  }

  # The bucket comes from --backend-config, and the credentials from the job's environment.
  backend "s3" {
    key          = "ci.tfstate"
    use_lockfile = true
  }
}

resource "random_pet" "name" {}

module "greeting" {
  source = "../modules/greeting"

  name = random_pet.name.id
}

output "greeting" {
  description = "What the module says."
  value       = module.greeting.text
}
