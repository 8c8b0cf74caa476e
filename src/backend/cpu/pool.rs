//! From panels to the pooled vectors of an output.

use super::panels::{Panels, STRIP};
use crate::backend::{Pooling, Span};

pub(super) fn pool(stream: &Panels, span: &Span, pooling: Pooling, vector: &mut [f32]) {
    if pooling == Pooling::Cls {
        return stream.copy_rows(span.rows.start..span.rows.start + 1, vector);
    }
    for (first, strip) in (0..).step_by(STRIP).zip(vector.chunks_mut(STRIP)) {
        let (tokens, features) = (span.pooled.clone(), first..first + strip.len());
        if pooling == Pooling::Mean {
            let mut sums = [-0.0; STRIP];
            stream.each_row(tokens, features, |row| {
                sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
            });
            for (mean, sum) in strip.iter_mut().zip(sums) {
                *mean = (sum / span.pooled.len() as f64) as f32;
            }
        } else {
            strip.fill(f32::NEG_INFINITY);
            stream.each_row(tokens, features, |row| {
                for (largest, &value) in strip.iter_mut().zip(row) {
                    if !value.is_finite() {
                        *largest = f32::NAN;
                    } else if value > *largest {
                        *largest = value;
                    }
                }
            });
        }
    }
}
