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
    if !program
        .chars()
        .all(|letter| letter.is_alphanumeric() || "/._-+".contains(letter))
    {
        return None;
    }
    let is_on_path = |name: &str| which::which_in(name, environment::get(env, "PATH"), dir).is_ok();
    if !program.contains('/') {
        return (!is_on_path(program)).then(|| program.to_owned());
    }
    let file = dir.join(program);
    let Ok(script) = fs_err::File::open(&file) else {
        // Anywhere else, the apply itself may make it.
        return ["/bin/", "/usr/"]
            .iter()
            .any(|system| program.starts_with(system))
            .then(|| program.to_owned());
    };
    let line = BufReader::new(script.take(200)).lines().next()?.ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    match words.next()? {
        env if env.ends_with("/env") => words
            .find(|word| !word.starts_with('-'))
            .filter(|name| !is_on_path(name)),
        interpreter => Some(interpreter).filter(|path| !Path::new(path).exists()),
    }
    .map(str::to_owned)
}
