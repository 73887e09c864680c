include "root" {
  path   = find_in_parent_folders("terragrunt.hcl")
  expose = true
}

terraform {
  source = "${include.root.locals.env.modules}//subscriber${include.root.locals.env.ref}"
}

dependency "b" {
  config_path = "../b"
}

inputs = {
  topic = dependency.b.outputs.topic
}
