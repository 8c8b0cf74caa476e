//! Lets one of many processes download a file, with no help from locks, links or clocks.
//!
//! A claim is a file that only one process can create, and whose holder keeps changing it. One that
//! stops changing is superseded by the file with the next number.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::Duration,
};

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::with_remedy;
use crate::{Error, Result, progress::Progress};

/// How often the holder changes its claim, and the others look at it.
const BEAT: Duration = Duration::from_millis(250);
/// Counted in looks rather than seconds, so that a file system that stalls for all costs no claim.
const LOOKS_UNTIL_ABANDONED: u32 = 20;

pub(super) struct Claim {
    stem: PathBuf,
    number: usize,
    heart: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Claim {
    /// Takes the claim named `stem`, or waits until its holder is done and returns `None`.
    pub(super) fn take(
        stem: &Path,
        subject: &str,
        progress: &dyn Progress,
    ) -> Result<Option<Self>> {
        let folder = stem.parent().unwrap_or(stem);
        fs::create_dir_all(folder).map_err(|error| with_remedy(Error::writing(folder, &error)))?;
        let mut has_waited = false;
        let mut number = 0;
        loop {
            let path = numbered(stem, number);
            match File::create_new(&path) {
                Ok(_) => return Ok(Some(Self::hold(stem, number))),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(with_remedy(Error::writing(&path, &error))),
            }
            let (mut last_seen, mut looks) = (None, 0);
            while looks < LOOKS_UNTIL_ABANDONED && !numbered(stem, number + 1).exists() {
                // Opening a file, unlike asking for its time, makes NFS consult the server.
                let seen = match fs::read(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                    outcome => outcome.ok(),
                };
                looks = if seen == last_seen { looks + 1 } else { 0 };
                last_seen = seen;
                if !std::mem::replace(&mut has_waited, true) {
                    progress.note(&format!("waiting for another process to download {subject}"));
                }
                progress.check_stop()?;
                thread::sleep(BEAT);
            }
            number += 1;
        }
    }

    fn hold(stem: &Path, number: usize) -> Self {
        let path = numbered(stem, number);
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let heart = thread::spawn(move || {
            while stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) {
                let file = OpenOptions::new().write(true).open(&path);
                let _ = file.and_then(|mut file| file.write_all(&fastrand::u64(..).to_le_bytes()));
            }
        });
        Self { stem: stem.into(), number, heart: Some((stop, heart)) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some((stop, heart)) = self.heart.take() {
            drop(stop);
            let _ = heart.join();
        }
        // Whoever superseded us removes all.
        if !numbered(&self.stem, self.number + 1).exists() {
            for number in 0..=self.number {
                let _ = fs::remove_file(numbered(&self.stem, number));
            }
        }
    }
}

fn numbered(stem: &Path, number: usize) -> PathBuf {
    stem.with_added_extension(number.to_string())
}
