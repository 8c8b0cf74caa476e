//! Fetching one file, over as many connections as it takes.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
    time::{Duration, Instant},
};

use ureq::{Body, http::Response};

use super::{
    client::{Attempt, Client, text},
    retry::{Retries, Setback},
    store::Slot,
    with_remedy,
};
use crate::{
    Error, Result,
    progress::{Progress, Unit},
};

/// How often we look whether another process has taken our file over. It would have waited longer.
const WATCH: Duration = Duration::from_secs(1);

#[derive(PartialEq)]
pub(super) enum Outcome {
    Stored,
    /// This process stood still for so long that another one carries on with its file.
    Superseded,
}

pub(super) struct Transfer<'a> {
    pub(super) client: &'a Client<'a>,
    pub(super) slot: &'a Slot<'a>,
    pub(super) progress: &'a dyn Progress,
}

impl Transfer<'_> {
    /// `name` labels the progress, and `subject` the messages. After an error, what has arrived
    /// stays for the next run.
    pub(super) fn run(&self, name: &str, subject: &str) -> Result<Outcome> {
        let path = self.slot.adopt_unfinished().map_err(with_remedy)?;
        let file = File::options().create(true).write(true).truncate(false).open(&path);
        let mut file = file.map_err(|error| with_remedy(Error::writing(&path, &error)))?;
        let mut retries = Retries::new(subject, self.progress);
        let mut furthest = length(&file);
        loop {
            let attempt = self.attempt(name, &mut file, &path);
            self.progress.end();
            match attempt {
                Ok(()) if path.exists() => {
                    self.slot.fill(&path).map_err(with_remedy)?;
                    return Ok(Outcome::Stored);
                }
                Ok(()) => return Ok(Outcome::Superseded),
                Err(_) if !path.exists() => return Ok(Outcome::Superseded),
                Err(setback) => {
                    if length(&file) > furthest {
                        furthest = length(&file);
                        retries.advanced();
                    }
                    if matches!(setback, Setback::WrongCopy) {
                        furthest = 0;
                    }
                    retries.wait_after(setback)?;
                }
            }
        }
    }

    /// After a success, the file at `path` is whole and right.
    fn attempt(&self, name: &str, file: &mut File, path: &Path) -> Attempt<()> {
        let disk = |error| disk_failure(path, &error);
        let size = self.slot.remote.size;
        let held = length(file);
        if size.is_none_or(|size| held < size) {
            let response = self.client.get(self.slot.remote, held)?;
            // It may have been taken over while we waited.
            fs::metadata(path).map_err(disk)?;
            if response.status() == 416 {
                file.set_len(0).map_err(disk)?;
                return Err(Setback::Failure("the server cannot resume the download".into()));
            }
            let start = first_byte(&response, held, size)?;
            file.set_len(start).map_err(disk)?;
            file.seek(SeekFrom::Start(start)).map_err(disk)?;
            if start > 0 {
                let kept = indicatif::HumanBytes(start);
                self.progress.note(&format!("resuming {name} after {kept}"));
            }
            self.progress.begin(name, size.map(|size| size - start), Unit::Bytes);
            self.receive(response, start, file, path)?;
        }
        file.sync_all().map_err(disk)?;
        // Read back, so that what is checked is what the disk holds.
        if !self.slot.is_right(path, self.progress).map_err(Setback::Final)? {
            if path.exists() {
                file.set_len(0).map_err(disk)?;
            }
            return Err(Setback::WrongCopy);
        }
        Ok(())
    }

    fn receive(
        &self,
        response: Response<Body>,
        start: u64,
        file: &mut File,
        path: &Path,
    ) -> Attempt<()> {
        let size = self.slot.remote.size;
        let is_part = response.status() == 206;
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; 1 << 18];
        let (mut end, mut last_look) = (start, Instant::now());
        while size.is_none_or(|size| end <= size) {
            self.progress.check_stop().map_err(Setback::Final)?;
            let count = body.read(&mut buffer).map_err(|error| self.client.interruption(error))?;
            if count == 0 {
                break;
            }
            if last_look.elapsed() > WATCH {
                fs::metadata(path).map_err(|error| disk_failure(path, &error))?;
                last_look = Instant::now();
            }
            file.write_all(&buffer[..count]).map_err(|error| disk_failure(path, &error))?;
            end += count as u64;
            self.progress.advance(count as u64);
        }
        let Some(size) = size.filter(|&size| size != end) else {
            return Ok(());
        };
        // An answer that claims to be the whole file, and has another size, is some other text.
        if !is_part || end > size {
            file.set_len(0).map_err(|error| disk_failure(path, &error))?;
        }
        Err(wrong_size(end, size))
    }
}

/// Where in the file the answer begins, if it is a part of the file at all.
fn first_byte(response: &Response<Body>, held: u64, size: Option<u64>) -> Attempt<u64> {
    if response.status() == 206 {
        let range = text(response.headers(), "content-range").unwrap_or_default();
        let start = range.strip_prefix("bytes ").and_then(|range| range.split('-').next());
        let start = start.and_then(|start| start.parse().ok()).filter(|&start| start <= held);
        return start.ok_or(Setback::Failure("the server sent another part of the file".into()));
    }
    match (response.body().content_length(), size) {
        (Some(sent), Some(size)) if sent != size => Err(wrong_size(sent, size)),
        _ => Ok(0),
    }
}

fn wrong_size(sent: u64, size: u64) -> Setback {
    Setback::Failure(format!("the server sent {sent} bytes of {size}"))
}

fn disk_failure(path: &Path, error: &io::Error) -> Setback {
    Setback::Final(with_remedy(Error::writing(path, error)))
}

fn length(file: &File) -> u64 {
    file.metadata().map_or(0, |file| file.len())
}
