"""`make acceptance`: proves tfrelay in an AWS account, and removes everything again. docs/acceptance.md describes it."""
