//! Whether a program that a configuration starts is there.

use std::{
    io::{BufRead, BufReader, Read},
    path::Path,
};

use super::environment::{self, Env};

/// The same as [`missing`], for a program that is about to start, and that nothing can make in the meantime.
pub fn missing_now(program: &str, dir: &Path, env: &Env) -> Option<String> {
    let is_there = match program.contains('/') {
        true => dir.join(program).is_file(),
        false => which::which_in(program, environment::get(env, "PATH"), dir).is_ok(),
    };
    if is_there {
        missing(program, dir, env)
    } else {
        Some(program.to_owned())
    }
}

/// `program`, or the interpreter that its first line names, if that is not there.
pub fn missing(program: &str, dir: &Path, env: &Env) -> Option<String> {
    let is_there = |name: &String| match name.contains('/') {
        true => Path::new(name).exists(),
        false => which::which_in(name, environment::get(env, "PATH"), dir).is_ok(),
    };
    needed(program, dir).filter(|name| !is_there(name))
}

/// What the system must have for `program`: that itself, or the interpreter that a script's first line names.
pub fn needed(program: &str, dir: &Path) -> Option<String> {
    if !program
        .chars()
        .all(|letter| letter.is_alphanumeric() || "/._-+".contains(letter))
    {
        return None;
    }
    // Anywhere else, the apply itself may make it.
    let is_of_system = ["/bin/", "/usr/"].iter().any(|it| program.starts_with(it));
    if !program.contains('/') || is_of_system {
        return Some(program.to_owned());
    }
    let script = fs_err::File::open(dir.join(program)).ok()?;
    let line = BufReader::new(script.take(200)).lines().next()?.ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    match words.next()? {
        env if env.ends_with("/env") => words.find(|word| !word.starts_with('-')),
        interpreter => Some(interpreter),
    }
    .map(str::to_owned)
}
