//! The check of behaviour: can the model fill in masked residues of well-known proteins?
//!
//! canary.fasta holds four small proteins of E. coli K-12 from UniProt (CC BY 4.0).

use crate::{
    Result,
    backend::{Batch, Capacity, Output, Pooling, Request, Threads, cpu},
    checkpoint::Checkpoint,
    engine::{Engine, Runner},
    network::{Encoder, Head},
    progress::{Progress, Unit},
    sequence::alphabet,
};

const PROTEINS: &str = include_str!("canary.fasta");
/// Every seventh residue is masked: about the share that the models saw in training.
const STRIDE: usize = 7;
/// Each protein is run once for each of these first masked residues, counted from 1.
const STARTS: [usize; 2] = [1, 4];

/// The perplexity over the masked residues, on the CPU. The checkpoint must have a head.
pub(super) fn perplexity(checkpoint: &Checkpoint, progress: &dyn Progress) -> Result<f64> {
    let architecture = &checkpoint.architecture;
    let proteins = proteins(architecture.residue_limit().unwrap_or(usize::MAX));
    let lengths = proteins.iter().map(Vec::len);
    let longest = lengths.clone().max().unwrap_or(0);
    let tokens = STARTS.len() * lengths.sum::<usize>();
    progress.begin("measuring perplexity", Some(tokens as u64), Unit::Tokens);

    let request =
        Request { layers: vec![architecture.layers], pooling: vec![Pooling::Cls], rows: true };
    let backend = cpu::Cpu::new(&Threads::new(None)?);
    let encoder = Encoder::load(backend, architecture, checkpoint, &request)?;
    let mut engine = Runner::new(encoder, Capacity::new(longest, longest))?;
    let head = Head::load(architecture, checkpoint)?;

    let mut output = Output::default();
    let mut losses = Vec::new();
    for (protein, start) in proteins.iter().flat_map(|protein| STARTS.map(|start| (protein, start)))
    {
        let residues = 1..protein.len() - 1;
        let places = (start..residues.end).step_by(STRIDE);
        let mut batch = Batch::new(&request);
        batch.push(protein, residues);
        places.clone().for_each(|place| batch.tokens[place] = alphabet::MASK);
        engine.submit(&batch)?;
        engine.wait(&mut output)?;
        let scores = head.log_probabilities(&output.rows)?;
        losses.extend(places.map(|place| -f64::from(scores[place][usize::from(protein[place])])));
        progress.advance(protein.len() as u64);
    }
    progress.end();
    Ok((losses.iter().sum::<f64>() / losses.len() as f64).exp())
}

/// The tokens of each protein, cut at `limit` residues.
fn proteins(limit: usize) -> Vec<Vec<u8>> {
    let tokenize = |record: &str| {
        let residues = record.lines().skip(1).flat_map(str::bytes).filter_map(alphabet::token);
        [alphabet::BOS].into_iter().chain(residues.take(limit)).chain([alphabet::EOS]).collect()
    };
    PROTEINS.split('>').skip(1).map(tokenize).collect()
}
