# This hash is that of conda-forge's build, which the tests use. For the registry's, delete
# this file and run `terraform providers lock -platform=linux_amd64`.

provider "registry.terraform.io/hashicorp/random" {
  version     = "3.9.0"
  constraints = "~> 3.9"
  hashes = [
    "h1:LU3WLWFagEEV0x6opZ3OBHYfUTSDXlb9DH/0tgujbPk=",
  ]
}
