//! Which folder travels as the source, and which `dir` inside it is meant.

use std::path::{Component, Path, PathBuf};

use super::args::SourceArgs;
use crate::{
    error::{Code, Result},
    request::StackFile,
};

pub struct Located {
    /// `None` if the source is in S3.
    pub folder: Option<PathBuf>,
    /// `None` leaves it to `tfrelay.toml`.
    pub dir: Option<String>,
}

pub fn locate(args: &SourceArgs) -> Result<Located> {
    let given = args
        .dir()
        .map(|dir| PathBuf::from(dir.to_string_lossy().replace('\\', "/")));
    let as_text = |dir: &Path| dir.to_string_lossy().into_owned();
    if let Some(source) = &args.source {
        if source.starts_with("s3://") {
            return Ok(Located {
                folder: None,
                dir: given.as_deref().map(as_text),
            });
        }
        let folder = existing(Path::new(source), Code::SourceNotFound)?;
        // An absolute dir is welcome if it lies inside; otherwise the request's own check refuses it.
        let inside = |dir: &Path| {
            dir.canonicalize()
                .ok()
                .filter(|_| dir.is_absolute())
                .and_then(|dir| Some(as_text(dir.strip_prefix(&folder).ok()?)))
        };
        return Ok(Located {
            dir: given.map(|dir| inside(&dir).unwrap_or_else(|| as_text(&dir))),
            folder: Some(folder),
        });
    }

    let (here, dir) = (
        existing(Path::new("."), Code::DirNotFound)?,
        existing(
            given.as_deref().unwrap_or(Path::new(".")),
            Code::DirNotFound,
        )?,
    );
    let descends = given.as_ref().is_none_or(|dir| {
        dir.components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    });
    let folder = top_around(&dir).unwrap_or(if descends && dir.starts_with(&here) {
        &here
    } else {
        &dir
    });
    let left_to_stack_file = given.is_none()
        && (folder == dir || (args.stack.is_some() && folder.join(StackFile::NAME).exists()));
    Ok(Located {
        dir: dir
            .strip_prefix(folder)
            .ok()
            .filter(|_| !left_to_stack_file)
            .map(as_text),
        folder: Some(folder.to_owned()),
    })
}

/// The top of the git work tree around `dir`, or else the folder with `tfrelay.toml`.
pub fn top_around(dir: &Path) -> Option<&Path> {
    let around = |marker: &str| dir.ancestors().find(|folder| folder.join(marker).exists());
    around(".git").or(around(StackFile::NAME))
}

pub fn existing(path: &Path, code: Code) -> Result<PathBuf> {
    path.canonicalize()
        .ok()
        .filter(|path| path.is_dir())
        .ok_or_else(|| {
            code.error(
                format!("there is no folder {}", path.display()),
                "Correct the path.",
            )
        })
}
