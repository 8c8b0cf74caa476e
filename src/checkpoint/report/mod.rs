//! The schematic report.
//!
//! People diff these reports against those of a Python script, so every byte is fixed.

pub(super) mod against;
mod identity;
pub(super) mod schematic;

use std::{
    collections::HashMap,
    fmt::{self, Display},
};

use super::container::{Container, Dtype, Stored};

pub(crate) const TITLE: &str = "Tensor Container Schematic Report";
const RULE_WIDTH: usize = 80;

/// How much a report shows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// Tensors listed.
    pub(crate) limit: usize,
    /// Parts of a name that make its group.
    pub(crate) depth: usize,
    /// Groups listed.
    pub(crate) top: usize,
}

impl Extent {
    pub(crate) const DEFAULT: Self = Self { limit: 30, depth: 4, top: 25 };
}

pub(crate) struct Report<'a> {
    pub(crate) container: &'a Container,
    /// What the report calls the file.
    pub(crate) source: &'a str,
    pub(crate) extent: Extent,
}

impl Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Extent { limit, depth, top } = self.extent;
        let tensors = &self.container.tensors;
        let double_rule = "=".repeat(RULE_WIDTH);
        writeln!(out, "{TITLE}\n{double_rule}\n")?;
        writeln!(out, "Source file: {}", escaped(self.source))?;
        writeln!(out, "File size:  {}\n", Size(self.container.size()))?;
        writeln!(out, "Total tensors: {}", tensors.len())?;
        writeln!(out, "Showing first {} entries\n", limit.min(tensors.len()))?;
        if tensors.is_empty() {
            return Ok(());
        }
        for (number, (name, stored)) in (1..).zip(tensors).take(limit) {
            let shape = pytorch_shape(stored);
            // Sides whose product overflows can only be those of an empty tensor.
            let count = shape.iter().fold(1, |count: usize, &side| count.saturating_mul(side));
            writeln!(out, "{number:02}. {}", escaped(name))?;
            writeln!(out, "    shape:  {}", Shape(&shape))?;
            writeln!(out, "    ndim:   {}", shape.len())?;
            writeln!(out, "    numel:  {count}")?;
            writeln!(out, "    dtype:  {}", type_name(stored.dtype))?;
            writeln!(out, "    bytes:  {}", Size(stored.size()))?;
            writeln!(out, "{}", "-".repeat(RULE_WIDTH))?;
        }
        writeln!(out, "\nLexical Schema Summary (Purely Name-Based)\n{double_rule}")?;
        writeln!(out, "Grouping token depth: {depth} | Top groups shown: {top}\n")?;
        for (group, count) in groups(tensors.keys(), depth).iter().take(top) {
            writeln!(out, "{count:6}  {group}")?;
        }
        let prefix =
            Some(escaped(&common_prefix(self.container))).filter(|prefix| !prefix.is_empty());
        writeln!(out, "\nCommon character prefix across all keys:")?;
        writeln!(out, "{}", prefix.as_deref().unwrap_or("(none)"))
    }
}

/// A name with its control characters spelled out, so that it can neither drive a terminal nor
/// forge a line of the report.
pub(crate) fn escaped(name: &str) -> String {
    let mut text = String::with_capacity(name.len());
    for letter in name.chars() {
        if letter.is_control() {
            text.extend(letter.escape_default());
        } else {
            text.push(letter);
        }
    }
    text
}

/// Each group with its number of tensors: the largest first, then in order of appearance.
pub(crate) fn groups<'a>(
    names: impl Iterator<Item = &'a String>,
    depth: usize,
) -> Vec<(String, usize)> {
    let mut groups: Vec<(String, usize)> = Vec::new();
    let mut places = HashMap::new();
    for name in names {
        let parts: Vec<_> =
            name.split(['.', '/', ':', '_']).filter(|part| !part.is_empty()).collect();
        if parts.is_empty() {
            continue;
        }
        let group = escaped(&parts[..depth.min(parts.len())].join("."));
        let place = *places.entry(group.clone()).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, count)) => *count += 1,
            None => groups.push((group, 1)),
        }
    }
    groups.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    groups
}

/// The names are sorted, so the first and the last have least in common.
fn common_prefix(container: &Container) -> String {
    let names = || container.tensors.keys().map(String::as_str);
    let (first, last) = (names().next().unwrap_or(""), names().next_back().unwrap_or(""));
    first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(letter, _)| letter).collect()
}

/// PyTorch counts 4-bit floats in pairs.
pub(crate) fn pytorch_shape(stored: &Stored) -> Vec<usize> {
    let mut shape = stored.shape.clone();
    if let (Dtype::F4, Some(last)) = (stored.dtype, shape.last_mut()) {
        *last /= 2;
    }
    shape
}

/// Written as a Python tuple.
pub(crate) struct Shape<'a>(pub(crate) &'a [usize]);

impl Display for Shape<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides: Vec<_> = self.0.iter().map(usize::to_string).collect();
        write!(out, "({}{})", sides.join(", "), if sides.len() == 1 { "," } else { "" })
    }
}

/// A number of bytes, in units of 1024.
struct Size(u64);

impl Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.max(1).ilog(1024) as usize).min(4) {
            0 => write!(out, "{} B", self.0),
            power => {
                let amount = self.0 as f64 / 1024_f64.powi(power as i32);
                write!(out, "{amount:.2} {}", ["KB", "MB", "GB", "TB"][power - 1])
            }
        }
    }
}

/// PyTorch's name for a type.
pub(crate) fn type_name(dtype: Dtype) -> &'static str {
    match dtype {
        Dtype::BOOL => "bool",
        Dtype::U8 => "uint8",
        Dtype::U16 => "uint16",
        Dtype::U32 => "uint32",
        Dtype::U64 => "uint64",
        Dtype::I8 => "int8",
        Dtype::I16 => "int16",
        Dtype::I32 => "int32",
        Dtype::I64 => "int64",
        Dtype::F4 => "float4_e2m1fn_x2",
        Dtype::F6_E2M3 => "float6_e2m3fn",
        Dtype::F6_E3M2 => "float6_e3m2fn",
        Dtype::F8_E4M3 => "float8_e4m3fn",
        Dtype::F8_E4M3FNUZ => "float8_e4m3fnuz",
        Dtype::F8_E5M2 => "float8_e5m2",
        Dtype::F8_E5M2FNUZ => "float8_e5m2fnuz",
        Dtype::F8_E8M0 => "float8_e8m0fnu",
        Dtype::F16 => "float16",
        Dtype::BF16 => "bfloat16",
        Dtype::F32 => "float32",
        Dtype::F64 => "float64",
        Dtype::C64 => "complex64",
        _ => "unknown",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_as_python_does_and_stop_at_terabytes() {
        let sizes = [0, 1023, 1024, 1152, 1408, (1 << 20) - 1, 5 << 30, 1 << 50];
        let expected = [
            "0 B",
            "1023 B",
            "1.00 KB",
            "1.12 KB",
            "1.38 KB",
            "1024.00 KB",
            "5.00 GB",
            "1024.00 TB",
        ];
        assert_eq!(sizes.map(|size| Size(size).to_string()), expected);
    }
}
