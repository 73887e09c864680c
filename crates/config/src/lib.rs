//! What tfrelay reads of Terraform's and Terragrunt's code by itself, in either of HCL's syntaxes. It does no I/O.
//!
//! Only the `tfrelay` binary is meant to use this crate, and any release may change it.

pub mod declarations;
mod expression;
pub mod module;
pub mod programs;
pub mod rewrite;
pub mod syntax;
mod used_outputs;
pub mod uses;
mod words;

pub use expression::Expr;
