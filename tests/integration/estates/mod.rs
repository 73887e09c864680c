//! Small estates in the shapes of public ones. Each moves in with settings alone.

mod hooks;
mod init;
mod on_unit_error;
mod plan_roles;
mod secret_files;
mod terragrunt;

use crate::support::{
    guards::{fail, succeed, tool},
    *,
};

const HOLDS_WORD: &str = "variable \"word\" { default = \"plain\" }\nresource \"terraform_data\" \"a\" { input = var.word }\noutput \"word\" { value = terraform_data.a.output }\n";

fn word_of(world: &World, state: &str) -> Value {
    world.state(&format!("{state}.tfstate"))["outputs"]["word"]["value"].take()
}

fn terragrunt_root(world: &World) -> String {
    format!(
        r#"generate "backend" {{
          path = "backend.tf"
          if_exists = "overwrite"
          contents = <<-END
            terraform {{
              backend "s3" {{
                bucket = "{}"
                key = "${{path_relative_to_include()}}.tfstate"
                skip_credentials_validation = true
                skip_requesting_account_id = true
              }}
            }}
          END
        }}
        "#,
        world.states
    )
}

const INCLUDE: &str = "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }\n";
