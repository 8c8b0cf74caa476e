//! When to try a request again, and when to give up.

use std::{thread, time::Duration};

use crate::{Error, Result, progress::Progress};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Failures in a row that are borne: 8 s of pauses, or a minute once a server has sent data.
const FAILURES: u32 = 5;
const FAILURES_AFTER_DATA: u32 = 8;
/// These two cost a timeout or a whole download each.
const SILENCES: u32 = 2;
const WRONG_COPIES: u32 = 2;
/// Three of Hugging Face's windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// Why an attempt failed.
pub(super) enum Setback {
    /// The connection or the server failed, in these words.
    Failure(String),
    /// Nothing came for this long.
    Silence(Duration),
    /// The server asks us to come back later, and may say when.
    Busy(Option<Duration>),
    /// A whole file came, with another hash than the server announced.
    WrongCopy,
    /// Another attempt would end the same way.
    Final(Error),
}

/// The setbacks of one file.
pub(super) struct Retries<'a> {
    subject: &'a str,
    has_had_data: bool,
    failures: u32,
    silences: u32,
    wrong_copies: u32,
    waited: Duration,
    progress: &'a dyn Progress,
}

impl<'a> Retries<'a> {
    pub(super) fn new(subject: &'a str, progress: &'a dyn Progress) -> Self {
        Self {
            subject,
            has_had_data: false,
            failures: 0,
            silences: 0,
            wrong_copies: 0,
            waited: Duration::ZERO,
            progress,
        }
    }

    /// The download got further than ever before, so the count starts again.
    pub(super) fn advanced(&mut self) {
        *self = Self {
            has_had_data: true,
            wrong_copies: self.wrong_copies,
            ..Self::new(self.subject, self.progress)
        };
    }

    /// Returns when it is time for the next attempt, or gives up.
    pub(super) fn wait_after(&mut self, setback: Setback) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        let mut remedy = "Try again, or name a folder that holds the model";
        let (cause, gives_up) = match setback {
            Setback::Final(error) => return Err(error),
            Setback::Failure(cause) => {
                pause *= 1 << self.failures;
                self.failures += 1;
                let most = if self.has_had_data { FAILURES_AFTER_DATA } else { FAILURES };
                (cause, self.failures > most)
            }
            Setback::Silence(length) => {
                self.silences += 1;
                remedy = "Try again, or raise HF_HUB_DOWNLOAD_TIMEOUT";
                let cause = format!("the server was silent for {} s", length.as_secs_f64());
                (cause, self.silences > SILENCES)
            }
            Setback::WrongCopy => {
                self.wrong_copies += 1;
                remedy = "Try again. If HF_ENDPOINT names a mirror, its ETags may not be hashes";
                let cause = "what arrived does not have the hash that the server announced";
                (cause.into(), self.wrong_copies > WRONG_COPIES)
            }
            Setback::Busy(asked) => {
                // Without a time from the server, each pause doubles the wait so far.
                pause = asked.unwrap_or(self.waited).max(Duration::from_secs(1));
                self.waited = self.waited.saturating_add(pause);
                remedy = "Try again later. With HF_TOKEN, Hugging Face allows more requests";
                let cause =
                    format!("the server's rate limit calls for a wait of {} s", pause.as_secs());
                (cause, self.waited > LONGEST_WAIT)
            }
        };
        let subject = self.subject;
        if gives_up {
            return Err(Error::environment(format!(
                "cannot download {subject}: {cause}. {remedy}"
            )));
        }
        self.progress.note(&format!("{subject}: {cause}; trying again"));
        while !pause.is_zero() {
            self.progress.check_stop()?;
            thread::sleep(pause.min(FIRST_PAUSE));
            pause = pause.saturating_sub(FIRST_PAUSE);
        }
        Ok(())
    }
}
