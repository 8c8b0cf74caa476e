//! Tab-separated lines in which users' text stays text.

/// One line. Quotes keep a field's tabs and line breaks from ending it, and an apostrophe keeps a
/// spreadsheet from taking it for a formula. A reader drops one leading apostrophe.
pub(crate) fn line(fields: &[&str]) -> Vec<u8> {
    let guarded = fields.iter().map(|field| {
        let is_risky = field.starts_with(['=', '+', '-', '@', '\'', '\t', '\r']);
        [if is_risky { "'" } else { "" }, field].concat()
    });
    let mut line = Vec::new();
    let mut writer =
        csv::WriterBuilder::new().delimiter(b'\t').buffer_capacity(256).from_writer(&mut line);
    writer.write_record(guarded).expect("memory takes every write");
    drop(writer);
    line
}

/// The text of a field as [`line`] wrote it.
pub(crate) fn text(field: &str) -> String {
    let quoted = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let text = quoted.map_or(field.into(), |inner| inner.replace("\"\"", "\""));
    text.strip_prefix('\'').unwrap_or(&text).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn formulas_tabs_and_quotes_stay_within_their_field() {
        let line = super::line(&["a/b", "=1+1", "x\t\"y\"", "'", ""]);
        assert_eq!(line, b"a/b\t'=1+1\t\"x\t\"\"y\"\"\"\t''\t\n");
    }
}
