//! From panels to the pooled vectors of an output.

use super::panels::Panels;
use crate::backend::{Pooling, Span};

pub(super) fn pool(stream: &Panels, span: &Span, pooling: Pooling, vector: &mut [f32]) {
    match pooling {
        Pooling::Cls => stream.copy_rows(span.rows.start..span.rows.start + 1, vector),
        Pooling::Mean => {
            let mut sums = vec![-0.0; vector.len()];
            stream.each_piece(span.pooled.clone(), |first, piece| {
                for (sum, &value) in sums[first..].iter_mut().zip(piece) {
                    *sum += f64::from(value);
                }
            });
            for (mean, sum) in vector.iter_mut().zip(sums) {
                *mean = (sum / span.pooled.len() as f64) as f32;
            }
        }
        Pooling::Max => {
            vector.fill(f32::NEG_INFINITY);
            stream.each_piece(span.pooled.clone(), |first, piece| {
                for (largest, &value) in vector[first..].iter_mut().zip(piece) {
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
