//! What each wrapper of kernels/primitives.cuh must give, from the PTX manual's own description.
//! The simulator rests on the same description, so on a GPU these are the first checks that matter.

use std::sync::Arc;

use half::{bf16, f16};

use super::{
    context::Memory,
    driver::{AMPERE, Card, TURING},
    gpu::Gpu,
    kernels::WARP,
    module::{Kernel, launch},
};
use crate::Result;

/// Sixteen bytes for each lane of a warp.
type Chunks = [[u32; 4]; WARP];

/// One kernel of kernels/primitives.cu, with an input and the output that it must give.
pub(crate) struct Primitive {
    pub(crate) name: &'static str,
    input: Vec<Chunks>,
    expected: Chunks,
    /// In units of the last place.
    tolerance: u32,
}

impl Primitive {
    /// Runs the kernel, and describes its first wrong word if it has one.
    pub(crate) fn first_fault(&self, gpu: &Arc<Gpu>) -> Result<Option<String>> {
        let name = format!("primitive_{}", self.name);
        let kernel = Kernel::new(gpu, name, WARP, size_of::<Chunks>());
        let input = gpu.compute.store(&self.input)?;
        let output = Memory::new(&gpu.context, size_of::<Chunks>())?;
        // SAFETY: each kernel takes two pointers, reads the chunks of its input and writes one.
        unsafe { launch!(kernel, [1, 1], input.address(), output.address())? };
        let found = gpu.compute.read::<u32>(&output, 0..4 * WARP)?;
        let mut words = found.iter().zip(self.expected.as_flattened()).enumerate();
        let wrong = words.find(|(_, (found, wanted))| found.abs_diff(**wanted) > self.tolerance);
        Ok(wrong.map(|(index, (found, wanted))| {
            format!("lane {}, word {} is {found:#010x}, not {wanted:#010x}", index / 4, index % 4)
        }))
    }
}

/// Every primitive that `card` has, simplest first.
pub(crate) fn all(card: &Card) -> Vec<Primitive> {
    let exact =
        |name, input, expected| Primitive { name, input: vec![input], expected, tolerance: 0 };
    // Each 16-bit element is its own index.
    let element = |lane: usize, column: usize| (8 * lane + column) as u16;
    let counting = chunks(|lane, word| join([0, 1].map(|half| element(lane, 2 * word + half))));
    let first_word = |value: &dyn Fn(usize) -> f32| {
        chunks(|lane, word| if word == 0 { value(lane).to_bits() } else { 0 })
    };
    let exponent = |lane: usize| 1.0 - 0.73 * lane as f32;
    let matrices = |transposed: bool| {
        chunks(|lane, matrix| {
            join([0, 1].map(|half| {
                let (row, column) = (lane / 4, 2 * (lane % 4) + half);
                let (row, column) = if transposed { (column, row) } else { (row, column) };
                element(8 * matrix + row, column)
            }))
        })
    };
    let (to_f16, to_bf16) = (|x| f16::from_f32(x).to_bits(), |x| bf16::from_f32(x).to_bits());
    let even_lanes = chunks(|lane, word| if lane % 2 == 0 { counting[lane][word] } else { 0 });
    let mut all = vec![
        exact("copy", counting, counting),
        conversion("convert_f16", to_f16, |bits| f16::from_bits(bits).to_f32()),
        Primitive {
            tolerance: 4,
            ..exact("ex2", first_word(&exponent), first_word(&|lane| exponent(lane).exp2()))
        },
        exact("shuffle", first_word(&|lane| lane as f32), first_word(&|lane| (lane ^ 5) as f32)),
        exact("cp_async", counting, even_lanes),
    ];
    if card.capability >= TURING {
        all.push(exact("ldmatrix", counting, matrices(false)));
        all.push(exact("ldmatrix_transposed", counting, matrices(true)));
        all.push(product("mma_f16", to_f16));
    }
    if card.capability >= AMPERE {
        all.push(conversion("convert_bf16", to_bf16, |bits| bf16::from_bits(bits).to_f32()));
        all.push(product("mma_bf16", to_bf16));
    }
    all
}

fn chunks(word: impl Fn(usize, usize) -> u32) -> Chunks {
    std::array::from_fn(|lane| std::array::from_fn(|index| word(lane, index)))
}

fn join([low, high]: [u16; 2]) -> u32 {
    u32::from(low) | u32::from(high) << 16
}

fn conversion(name: &'static str, narrow: fn(f32) -> u16, widen: fn(u16) -> f32) -> Primitive {
    // Ties of both types in both directions, the edge of f16's range, and its subnormals.
    const EDGES: [f32; 10] =
        [2049.0, 2051.0, 257.0, 259.0, 65_519.0, 65_520.0, -1e9, 3e-6, -2e-8, f32::INFINITY];
    let value = |lane: usize, half: usize| {
        let index = 2 * lane + half;
        EDGES.get(index).copied().unwrap_or((index as f32 - 40.0) * 0.377)
    };
    let expected = chunks(|lane, word| {
        let pair = [0, 1].map(|half| narrow(value(lane, half)));
        [join(pair), widen(pair[0]).to_bits(), widen(pair[1]).to_bits(), 0][word]
    });
    let input = vec![chunks(|lane, word| value(lane, word % 2).to_bits())];
    Primitive { name, input, expected, tolerance: 0 }
}

/// Small whole numbers, so that every order of summing gives the same bits.
fn product(name: &'static str, narrow: fn(f32) -> u16) -> Primitive {
    let left = |row: usize, inner: usize| ((5 * row + 3 * inner + row * inner) % 17) as f32 - 8.0;
    let right = |inner: usize, column: usize| ((7 * inner + column * column) % 19) as f32 - 9.0;
    let start = |row: usize, column: usize| (8 * row + column) as f32 + 0.5;
    let results = |value: &dyn Fn(usize, usize) -> f32| {
        chunks(|lane, word| value(lane / 4 + 8 * (word / 2), 2 * (lane % 4) + word % 2).to_bits())
    };
    let pair = |lane: usize, offset: usize, value: &dyn Fn(usize) -> f32| {
        join([0, 1].map(|half| narrow(value(2 * (lane % 4) + offset + half))))
    };
    let input = vec![
        chunks(|lane, word| pair(lane, 8 * (word / 2), &|k| left(lane / 4 + 8 * (word % 2), k))),
        chunks(|lane, word| pair(lane, 8 * (word % 2), &|k| right(k, lane / 4))),
        results(&start),
    ];
    let expected = results(&|row, column| {
        start(row, column) + (0..16).map(|k| left(row, k) * right(k, column)).sum::<f32>()
    });
    Primitive { name, input, expected, tolerance: 0 }
}
