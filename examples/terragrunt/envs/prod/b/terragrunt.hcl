include "root" {
  path   = find_in_parent_folders("terragrunt.hcl")
  expose = true
}

terraform {
  source = "${include.root.locals.env.modules}//topic${include.root.locals.env.ref}"
}
