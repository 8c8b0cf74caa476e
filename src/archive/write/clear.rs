//! Making way for an archive, and clearing what is left once it is finished.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::disk::{Disk, Writing, parent, unique_name};
use crate::{
    Result,
    archive::{
        format::names::{self, ASIDE, BOOKKEEPING, LEFTOVER, MANIFEST, REPLACE, UNKNOWN, WORK},
        read::found::Found,
    },
};

fn is_still_there(found: &Found) -> bool {
    matches!(Found::at(found.root()), Ok(Some(now)) if now.token() == found.token())
}

/// Permits the unfinished archive at `root` to take the place of `old` when it is finished.
pub(crate) fn allow_replacing(disk: &dyn Disk, root: &Path, old: &Found) -> Result<()> {
    disk.ensure_folder(&root.join(BOOKKEEPING))?;
    let folder = root.join(names::replacement_folder(old.token()));
    disk.ensure_folder(&folder)?;
    // Copying tools drop a folder that is empty.
    match disk.write(&folder.join("permitted"), b"yes\n") {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result.writing(&folder),
    }
}

/// Moves an unfinished archive out of another's way. It keeps its blocks until one is finished.
pub(crate) fn set_aside(disk: &dyn Disk, partial: &Found) -> Result<()> {
    move_beside(disk, partial, ASIDE).map(drop)
}

/// The same for one whose job nothing tells, and which is never deleted. Returns where it went.
pub(crate) fn keep_aside(disk: &dyn Disk, partial: &Found) -> Result<PathBuf> {
    move_beside(disk, partial, UNKNOWN)
}

fn move_beside(disk: &dyn Disk, partial: &Found, suffix: &str) -> Result<PathBuf> {
    let output = names::output_path(partial.root());
    let target = names::beside(&output, &format!("{suffix}{}", partial.token()));
    if is_still_there(partial) {
        disk.move_if_first(partial.root(), &target)?;
    }
    Ok(target)
}

/// Moves the unfinished archive that the first release left beside `link` to where that points.
pub(crate) fn follow_link(disk: &dyn Disk, link: &Path, output: &Path) -> Result<()> {
    let (from, to) = (names::partial_path(link), names::partial_path(output));
    if !link.is_symlink() || to.exists() || !matches!(Found::at(&from), Ok(Some(_))) {
        return Ok(());
    }
    let advice = format!("move {} to {} yourself", from.display(), to.display());
    disk.move_if_first(&from, &to).map_err(|error| error.reworded(|it| format!("{it}; {advice}")))
}

/// The unfinished archives that were set aside for `output`.
pub(crate) fn asides(output: &Path) -> Vec<Found> {
    let folders = beside_with_token(output, ASIDE);
    folders.iter().filter_map(|folder| Found::at(folder).ok()?).collect()
}

/// Makes an archive that was set aside the unfinished one again, unless another process was first.
pub(crate) fn bring_back(disk: &dyn Disk, aside: &Found, output: &Path) -> Result<()> {
    disk.move_if_first(aside.root(), &names::partial_path(output))
}

/// Deletes an unfinished archive whose job is done, unless it has moved or holds a user's files.
pub(crate) fn discard(disk: &dyn Disk, partial: &Found) -> Result<()> {
    match is_still_there(partial) && partial.expect_only_its_own_files().is_ok() {
        true => throw_away(disk, partial.root(), &names::output_path(partial.root())),
        false => Ok(()),
    }
}

/// Renames first, so that no process ever finds, or publishes, a half-deleted folder.
fn throw_away(disk: &dyn Disk, folder: &Path, output: &Path) -> Result<()> {
    let leftover = names::beside(output, &format!("{LEFTOVER}{}", unique_name()));
    disk.move_if_first(folder, &leftover)?;
    disk.remove_if_present(&leftover)
}

/// Clears what is left in and beside a finished archive. A failure costs only space, and the next
/// run tries again.
pub(crate) fn tidy(disk: &dyn Disk, output: &Path) {
    // Without a manifest a repair is under way, and needs its work folder.
    if output.join(MANIFEST).exists() {
        for prefix in [WORK, REPLACE] {
            for (_, folder) in names::with_token(&output.join(BOOKKEEPING), prefix) {
                let _ = disk.remove(&folder);
            }
        }
    }
    let mut folders = beside_with_token(output, LEFTOVER);
    if !names::partial_path(output).exists() {
        let spent = asides(output).into_iter().filter(|it| it.expect_only_its_own_files().is_ok());
        folders.extend(spent.map(|aside| aside.root().to_owned()));
    }
    for folder in folders {
        let _ = throw_away(disk, &folder, output);
    }
}

fn beside_with_token(output: &Path, suffix: &str) -> Vec<PathBuf> {
    let prefix = format!("{}{suffix}", output.file_name().unwrap_or_default().display());
    names::with_token(parent(output), &prefix).into_iter().map(|(_, path)| path).collect()
}
