//! Terragrunt's functions: what those about paths give, and which of all of them read nothing.

use std::path::{Path, PathBuf};

use hcl::Value;

/// Their results follow from their arguments, from where the files lie, or from the account.
const SELF_CONTAINED: &str = "abs abspath alltrue anytrue base64decode base64encode base64gzip base64sha256 base64sha512
    basename can ceil chomp chunklist cidrhost cidrnetmask cidrsubnet cidrsubnets coalesce coalescelist compact concat
    constraint_check contains csvdecode dirname distinct element endswith flatten floor format formatdate formatlist indent
    index join jsondecode jsonencode keys length list log lookup lower map matchkeys max md5 merge min nonsensitive one
    parseint pow range regex regexall replace reverse sensitive setintersection setproduct setsubtract setunion sha1 sha256
    sha512 signum slice sort split startswith strcontains strrev substr sum textdecodebase64 textencodebase64 timeadd
    timecmp title tobool tolist tomap tonumber toset tostring transpose trim trimprefix trimspace trimsuffix try upper
    urlencode uuidv5 values yamldecode yamlencode zipmap
    get_aws_account_alias get_aws_account_id get_aws_caller_identity_arn get_default_retryable_errors
    get_original_terragrunt_dir get_parent_terragrunt_dir get_path_from_repo_root get_path_to_repo_root get_platform
    get_repo_root get_terraform_cli_args get_terraform_command get_terraform_commands_that_need_input
    get_terraform_commands_that_need_locking get_terraform_commands_that_need_parallelism
    get_terraform_commands_that_need_vars get_terragrunt_dir get_terragrunt_source_cli_flag get_working_dir
    path_relative_from_include path_relative_to_include";

pub fn is_self_contained(name: &str) -> bool {
    SELF_CONTAINED.split_whitespace().any(|known| known == name)
}

/// One file of a unit's configuration, as Terragrunt evaluates it.
pub struct Place<'a> {
    pub tree: &'a Path,
    pub unit_dir: &'a Path,
    pub file: PathBuf,
    /// The unit's folder, or that of a file which `read_terragrunt_config` reads.
    pub dir: PathBuf,
    /// The folder of the included file: this one, or the only one that this one includes.
    pub include_dir: Option<PathBuf>,
    /// `None` for a variable whose value cannot be told, and an empty one for a variable that is not set.
    pub env: &'a dyn Fn(&str) -> Option<String>,
}

impl Place<'_> {
    pub fn call(&self, name: &str, arguments: &[Value]) -> Option<String> {
        let texts: Vec<_> = arguments.iter().map(Value::as_str).collect::<Option<_>>()?;
        let path = match (name, &texts[..]) {
            ("get_env", [name, default @ ..]) => {
                let value = Some((self.env)(name)?).filter(|value| !value.is_empty());
                return value.or(default.first().map(|default| (*default).to_owned()));
            }
            ("get_terragrunt_dir", []) => self.dir.clone(),
            ("get_original_terragrunt_dir", []) => self.unit_dir.to_owned(),
            ("get_repo_root", []) => self.tree.to_owned(),
            ("get_parent_terragrunt_dir", []) => self.include_dir.clone()?,
            ("get_path_to_repo_root", []) => relative(&self.dir, self.tree),
            ("get_path_from_repo_root", []) => relative(self.tree, &self.dir),
            ("path_relative_to_include", []) => relative(self.include_dir.as_ref()?, &self.dir),
            ("path_relative_from_include", []) => relative(&self.dir, self.include_dir.as_ref()?),
            ("find_in_parent_folders", _) => {
                let name = texts.first().copied().unwrap_or("terragrunt.hcl");
                let above = self
                    .dir
                    .ancestors()
                    .skip(1)
                    .take_while(|dir| dir.starts_with(self.tree));
                let found = above.map(|dir| dir.join(name)).find(|path| path.exists());
                // With no fallback the call fails, and there is nothing to read.
                found.unwrap_or_else(|| texts.get(1).unwrap_or(&name).into())
            }
            _ => return None,
        };
        Some(path.to_str()?.to_owned())
    }
}

fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from
        .components()
        .zip(to.components())
        .take_while(|(one, other)| one == other)
        .count();
    let up = from.components().skip(shared).map(|_| Path::new(".."));
    let path: PathBuf = up.chain(to.iter().skip(shared).map(Path::new)).collect();
    if path.as_os_str().is_empty() {
        ".".into()
    } else {
        path
    }
}
