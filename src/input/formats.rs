//! What a file is, when it is not FASTA, and what a line is, when it is not a sequence.

use crate::{
    Error,
    sequence::text::{has_residues, reads_like_text, words},
};

const CONVERT: &str = "convert it to FASTA first";
const UNPACK: &str = "unpack it first (gzip and zstd are read as they are)";
const PLAIN_TEXT: &str = "save it as plain text";
const DOWNLOAD: &str = "if it was downloaded, this may be an error page; fetch the FASTA itself";

/// Something other than FASTA, and the remedy.
#[derive(Clone, Copy)]
pub(super) struct Format(&'static str, &'static str);

pub(super) const PIR: Format = Format("a PIR file", CONVERT);

impl Format {
    pub(super) fn refuse(self, name: &str) -> Error {
        Error::data(format!("{name} is {}, not protein FASTA: {}", self.0, self.1))
    }
}

/// Binary formats, from the first bytes after any decompression.
pub(super) fn by_first_bytes(start: &[u8]) -> Option<Format> {
    Some(match start {
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => Format("compressed twice", UNPACK),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Format("a bzip2 file", "pipe it from bzcat"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Format("an xz file", "pipe it from xzcat"),
        [b'P', b'K', 3, 4, ..] => {
            Format("a zip archive or an Office document", "unpack it, or save it as plain text")
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Format("an Office document", PLAIN_TEXT),
        [b'%', b'P', b'D', b'F', ..] => Format("a PDF document", PLAIN_TEXT),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            Format("UTF-32 text", "save it as UTF-8")
        }
        [b'>', 0, _, 0, ..] | [0, b'>', 0, ..] => {
            Format("UTF-16 text without a byte-order mark", "save it as UTF-8")
        }
        _ if start.get(257..263).is_some_and(|mark| mark == b"ustar\0")
            || start.get(257..265).is_some_and(|mark| mark == b"ustar  \0") =>
        {
            Format("a tar archive", UNPACK)
        }
        _ => return None,
    })
}

/// Formats that one line above the first header proves.
pub(super) fn by_signature(line: &[u8]) -> Option<Format> {
    const SIGNATURES: [(&str, Format); 13] = [
        ("LOCUS   ", Format("a GenBank file", CONVERT)),
        ("ID   ", Format("a UniProt or EMBL flat file", CONVERT)),
        ("HEADER    ", Format("a PDB structure", CONVERT)),
        ("ATOM      ", Format("a PDB structure", CONVERT)),
        ("_entry.id", Format("an mmCIF structure", CONVERT)),
        ("CLUSTAL ", Format("a Clustal alignment", CONVERT)),
        ("# STOCKHOLM 1", Format("a Stockholm alignment", CONVERT)),
        ("##gff-version", Format("a GFF annotation", "extract its proteins first")),
        ("<!DOCTYPE html", Format("an HTML page", DOWNLOAD)),
        ("<html", Format("an HTML page", DOWNLOAD)),
        ("<?xml", Format("an XML document", DOWNLOAD)),
        ("{\\rtf", Format("a rich text (RTF) document", PLAIN_TEXT)),
        ("version https://git-lfs", Format("a Git LFS pointer", "run `git lfs pull`")),
    ];
    // Only markup comes in either case. "Clustal input" is a title.
    let starts_with = |mark: &str| match line.get(..mark.len()) {
        Some(start @ [b'<', ..]) => start.eq_ignore_ascii_case(mark.as_bytes()),
        start => start == Some(mark.as_bytes()),
    };
    let binary = line.contains(&0).then_some(Format("a binary file", "check the file's name"));
    SIGNATURES.iter().find(|(mark, _)| starts_with(mark)).map(|&(_, format)| format).or(binary)
}

/// Formats that a first line suggests. A title can look the same, so this only explains a failure.
pub(super) fn by_first_line(line: &[u8]) -> Option<Format> {
    Some(match line.first()? {
        b'@' => Format("a FASTQ file of sequencing reads", "predict or translate proteins first"),
        b'<' => Format("an HTML or XML page", DOWNLOAD),
        b'{' | b'[' => Format("a JSON document", CONVERT),
        _ if line.iter().any(|byte| b",;\t".contains(byte)) => Format(
            "a table (CSV or TSV)",
            "write each row as a line with > and the id, and a line with the sequence",
        ),
        _ => return None,
    })
}

/// Whether a header starts with one of PIR's codes, as in `>P1;name`.
pub(super) fn is_pir_header(header: &[u8]) -> bool {
    const CODES: [&[u8]; 9] = [b"P1", b"F1", b"DL", b"DC", b"RL", b"RC", b"N1", b"N3", b"XX"];
    // `P1;size=3` is how dereplication tools count a sequence that is named P1.
    header.get(2) == Some(&b';') && CODES.contains(&&header[..2]) && !header.contains(&b'=')
}

/// Whether passing over `line` as a title might lose a protein. In doubt, it might.
pub(super) fn could_be_sequence(line: &[u8]) -> bool {
    const GENBANK_GROUP: usize = 10;
    let text = String::from_utf8_lossy(line);
    let before_header = text.split('>').next().unwrap_or_default();
    let body = before_header.trim_matches(|letter: char| letter.is_ascii_digit() || letter == ' ');
    let is_allowed = |letter: char| {
        letter.is_ascii_alphabetic() || letter.is_whitespace() || "*-.".contains(letter)
    };
    let lengths: Vec<_> = words(body.as_bytes()).map(<[u8]>::len).collect();
    let Some((_, leading)) = lengths.split_last() else {
        return has_residues(line);
    };
    let is_laid_out_as_one =
        !body.contains(char::is_lowercase) || leading.iter().all(|&length| length == GENBANK_GROUP);
    has_residues(line)
        || body.chars().all(is_allowed) && is_laid_out_as_one && !reads_like_text(line)
}
