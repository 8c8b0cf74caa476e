//! The ids that `--ids` lists, and their rows in an archive.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io::{self, Read},
    path::Path,
};

use indicatif::HumanBytes;

use super::table;
use crate::{
    Error, Result,
    archive::{Archive, Column},
    input::STANDARD_INPUT,
    tsv,
};

const MAX_LIST_BYTES: u64 = 1 << 30;
const MAX_IDS: usize = 20_000_000;
const LISTED_MISSING: usize = 10;
/// How many words after a line's first are looked at, to tell a description from more ids.
const FURTHER_WORDS: usize = 3;

/// Ids, without the `>` of a header line.
#[derive(Default)]
pub(crate) struct IdList {
    ids: Vec<String>,
    /// Lines of several words with blanks between, of which only the first was taken.
    longer_lines: Vec<String>,
}

impl IdList {
    /// The ids in the file of that name, one a line, or else in the text itself.
    pub(crate) fn read(given: &Path) -> Result<Self> {
        let list = if given == STANDARD_INPUT {
            Self::from_file(given, Ok(io::stdin()))?
        } else if given.exists() {
            Self::from_file(given, File::open(given))?
        } else {
            Self::from_argument(&given.to_string_lossy())?
        };
        if list.ids.is_empty() { Err(Error::data("--ids lists no id")) } else { Ok(list) }
    }

    fn from_argument(text: &str) -> Result<Self> {
        let mut list = Self::default();
        for item in text.split([',', '\n', '\r']).map(str::trim) {
            // A header line has its description after the id.
            let words = if item.starts_with('>') { 1 } else { usize::MAX };
            for word in bare(item).split_ascii_whitespace().take(words) {
                list.push(word)?;
            }
        }
        Ok(list)
    }

    fn from_file(path: &Path, file: io::Result<impl Read>) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = file.and_then(|file| file.take(MAX_LIST_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|error| Error::reading(path, &error))?;
        if bytes.len() as u64 > MAX_LIST_BYTES {
            let (name, limit) = (path.display(), HumanBytes(MAX_LIST_BYTES));
            return Err(Error::data(format!(
                "{name} has more than {limit}, and is no list of ids"
            )));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut lines = text.split(['\n', '\r']).map(str::trim_ascii).peekable();
        let is_export = lines.next_if(|line| table::is_heading(line)).is_some();
        let is_table = is_export || lines.clone().filter(|line| !line.is_empty()).nth(1).is_some();
        let mut list = Self::default();
        for line in lines {
            // Only the first word counts, so that header lines and a table's rows serve as they are.
            let mut words = bare(line).split_ascii_whitespace();
            match words.next() {
                Some(id) if is_export => list.push(&tsv::text(id))?,
                Some(id) => list.push(id)?,
                None => {}
            }
            if words.next().is_some()
                && !line.starts_with('>')
                && !(is_table && line.contains('\t'))
            {
                list.longer_lines.push(line.into());
            }
        }
        Ok(list)
    }

    fn push(&mut self, id: &str) -> Result<()> {
        if self.ids.len() == MAX_IDS {
            return Err(Error::data(format!(
                "--ids lists more than {MAX_IDS} ids: split the list"
            )));
        }
        self.ids.push(bare(id).into());
        Ok(())
    }

    /// Every row that has one of the ids, in ascending order.
    pub(super) fn rows(&self, archive: &Archive) -> Result<Vec<u64>> {
        let mut is_found: HashMap<_, _> = self.ids.iter().map(|id| (id.as_str(), false)).collect();
        let mut ids = archive.texts(Column::Id);
        let mut rows = Vec::new();
        for row in 0..archive.proteins() {
            if let Some(is_found) = is_found.get_mut(bare(ids.get(row)?)) {
                *is_found = true;
                rows.push(row);
            }
        }
        let missing: Vec<_> = self.ids.iter().filter(|id| !is_found[id.as_str()]).collect();
        if missing.is_empty() {
            return self.expect_one_id_a_line(archive, &rows).map(|()| rows);
        }
        let listed: Vec<_> =
            missing.iter().take(LISTED_MISSING).map(|id| format!("{id:.80}")).collect();
        let more = match missing.len() - listed.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Err(Error::data(format!(
            "the archive has no protein with the id {}{more}. An id is the whole first word of a \
             header, such as {:.80}; --ids takes a file with one a line, or a list with commas",
            listed.join(", "),
            ids.get(0)?,
        )))
    }

    /// Fails if a line goes on with another of the archive's ids, and is not a protein's header.
    fn expect_one_id_a_line(&self, archive: &Archive, rows: &[u64]) -> Result<()> {
        if self.longer_lines.is_empty() {
            return Ok(());
        }
        let mut lines: HashSet<_> = self.longer_lines.iter().map(String::as_str).collect();
        let [mut ids, mut descriptions] =
            [Column::Id, Column::Description].map(|it| archive.texts(it));
        for &row in rows {
            lines.remove(format!("{} {}", ids.get(row)?, descriptions.get(row)?).as_str());
        }
        let mut line_of = HashMap::new();
        for line in lines {
            let words = line.split_ascii_whitespace().skip(1).take(FURTHER_WORDS);
            line_of.extend(words.map(|word| (word, line)));
        }
        for row in 0..archive.proteins() {
            if let Some(line) = line_of.get(ids.get(row)?.as_str()) {
                return Err(Error::data(format!(
                    "--ids has several ids on the line \"{line:.80}\": put each on a line of its \
                     own"
                )));
            }
        }
        Ok(())
    }
}

fn bare(id: &str) -> &str {
    id.strip_prefix('>').unwrap_or(id)
}
