//! Between f32 and f16. The `half` crate makes a call for every eight values, so where the
//! processor converts by itself, that crate gets only the last few.
#![allow(unsafe_code)]

use half::{f16, slice::HalfFloatSliceExt};

/// Both slices have the same length.
pub(crate) fn widen(halves: &[f16], floats: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        // SAFETY: the processor has the instruction.
        return unsafe { f16c::widen(halves, floats) };
    }
    halves.convert_to_f32_slice(floats);
}

/// Rounds to nearest, ties to even. Both slices have the same length.
pub(crate) fn narrow(floats: &[f32], halves: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        // SAFETY: the processor has the instruction.
        return unsafe { f16c::narrow(floats, halves) };
    }
    halves.convert_from_f32_slice(floats);
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;

    use super::{HalfFloatSliceExt, f16};

    #[target_feature(enable = "f16c")]
    pub(super) fn widen(halves: &[f16], floats: &mut [f32]) {
        let (halves, last_halves) = halves.as_chunks::<8>();
        let (floats, last_floats) = floats.as_chunks_mut::<8>();
        for (&halves, floats) in halves.iter().zip(floats) {
            *floats = cast(_mm256_cvtph_ps(cast(halves)));
        }
        last_halves.convert_to_f32_slice(last_floats);
    }

    #[target_feature(enable = "f16c")]
    pub(super) fn narrow(floats: &[f32], halves: &mut [f16]) {
        let (floats, last_floats) = floats.as_chunks::<8>();
        let (halves, last_halves) = halves.as_chunks_mut::<8>();
        for (&floats, halves) in floats.iter().zip(halves) {
            *halves = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(floats)));
        }
        last_halves.convert_from_f32_slice(last_floats);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_directions_agree_with_the_portable_conversion() {
        let edges = [2049.0, 2051.0, 65_519.0, 65_520.0, -1e9, 3e-6, -2e-8, -0.0, f32::INFINITY];
        let floats: Vec<f32> = (0..28).map(|n| n as f32 * 0.377 - 5.0).chain(edges).collect();
        for start in 0..8 {
            let floats = &floats[start..];
            let (mut halves, mut widened) = (vec![f16::ZERO; floats.len()], floats.to_vec());
            narrow(floats, &mut halves);
            widen(&halves, &mut widened);
            for (value, found) in floats.iter().zip(widened) {
                assert_eq!(found.to_bits(), f16::from_f32_const(*value).to_f32_const().to_bits());
            }
        }
    }
}
