#!/usr/bin/env bash
# Every linter but clippy, and the Terraform modules' own tests. Run it as `make lint`.
set -euo pipefail
tools=$PWD/.tools
export CHECKPOINT_DISABLE=1 TF_CLI_CONFIG_FILE=$tools/terraformrc AWS_EC2_METADATA_DISABLED=true
export AWS_ENDPOINT_URL=http://127.0.0.1:1 AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy AWS_REGION=us-east-1

cargo fmt --check
cargo deny --locked --log-level error check licenses sources

shellcheck .ci/run scripts/*.sh
actionlint .github/workflows/*.yml examples/ci/.github/workflows/*.yml
"$tools/venv/bin/ruff" check --line-length 120 scripts tests examples
"$tools/venv/bin/ruff" format --check --line-length 120 scripts tests examples
"$tools/venv/bin/mypy" --strict --follow-untyped-imports --untyped-calls-exclude boto3 scripts tests/support examples/estate/shared
if command -v node >/dev/null; then node --check crates/core/src/report/templates/report.js; fi

terraform fmt -check -recursive infra examples scripts
terragrunt hcl fmt --check --working-dir examples/terragrunt --log-level error

# On a copy, since init writes lock files.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r infra examples scripts "$copy"
check_module() {
  tflint --chdir "$1" --config "$PWD/.tflint.hcl"
  terraform -chdir="$1" init -backend=false >/dev/null
  terraform -chdir="$1" validate -no-color
  if [ -d "$1/tests" ]; then
    terraform -chdir="$1" test -no-color
  fi
}
export -f check_module
# Most of the time goes into hashing the AWS provider, which takes one core.
# shellcheck disable=SC2016 # The inner shell expands these.
find "$copy" -name '*.tf' -printf '%h\n' | sort -u | xargs -d '\n' -P 2 -I MODULE \
  bash -ec 'trap "echo FAILED: $0" ERR; set -E; check_module "$0"' MODULE
