//! `_contrib_calibrate_entropy`: the threshold at which clipping and rounding lose the least information.

use crate::cpu::threads::{self, PerWorker};
use crate::engine::prelude::*;

pub fn definition() -> Definition {
    let summary = "The threshold for quantizing that gives the least KL divergence from a histogram.";
    Definition::new("_contrib_calibrate_entropy", summary, |entropy: Entropy| {
        ensure!(
            entropy.num_quantized_bins > 0,
            "num_quantized_bins is {}, but must be positive",
            entropy.num_quantized_bins
        );
        Ok(entropy)
    })
    .inputs(&["hist", "hist_edges"])
}

parameters! {
    struct Entropy {
        /// The number of levels after quantizing.
        num_quantized_bins: i32 = 255,
    }
}

/// Moves a little weight to the empty bins, and scales the whole to 1. Returns false if there is too little to move.
fn smooth(bins: &mut [f64]) -> bool {
    const SMALL: f64 = 1e-4;
    let empty = bins.iter().filter(|&&count| count == 0.0).count();
    let taken = SMALL * empty as f64 / (bins.len() - empty) as f64;
    let total: f64 = bins.iter().sum();
    bins.iter_mut().for_each(|count| *count = (if *count == 0.0 { SMALL } else { *count - taken }) / total);
    taken < 1.0
}

/// From the histogram clipped to `reach` bins on each side of the middle, to that part of it with only `levels` values.
fn divergence(counts: &[f32], reach: usize, levels: usize, scratch: &mut [f64]) -> f64 {
    let (start, len) = (counts.len() / 2 - reach, 2 * reach + 1);
    let (clipped, merged) = scratch[..2 * len].split_at_mut(len);
    let total = |counts: &[f32]| counts.iter().map(|&count| f64::from(count)).sum::<f64>();
    // As in 1.9.1, the first bin counts as a part of the tail.
    clipped[0] = 0.0;
    clipped[1..].iter_mut().zip(&counts[start + 1..]).for_each(|(bin, &count)| *bin = count.into());
    merged.copy_from_slice(clipped);
    clipped[0] += total(&counts[..=start]);
    clipped[len - 1] += total(&counts[start + len..]);
    for level in 0..levels {
        let own =
            level * (len / levels)..if level + 1 == levels { len } else { (level + 1) * (len / levels) };
        let bins = &mut merged[own.clone()];
        let each =
            bins.iter().sum::<f64>() / bins.iter().filter(|&&count| count != 0.0).count().max(1) as f64;
        bins.iter_mut()
            .zip(&clipped[own])
            .for_each(|(bin, &count)| *bin = if count == 0.0 { 0.0 } else { each });
    }
    if !(smooth(clipped) && smooth(merged)) {
        return f64::INFINITY;
    }
    clipped.iter().zip(merged).map(|(p, q)| p * (p / *q).ln()).sum()
}

impl Operator for Entropy {
    fn outputs(&self) -> Outputs {
        Outputs::visible(2)
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["threshold", "divergence"][output].into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        /// The search takes time with the square of the bins.
        const MAX_BINS: usize = 1 << 20;
        if let Some(bins) = shapes.input(0).known().map(|shape| shape.size()) {
            ensure!(
                bins % 2 == 1 && (self.num_quantized_bins as usize..MAX_BINS).contains(&bins),
                "hist has {bins} bins, but must have an odd number from num_quantized_bins to {MAX_BINS}"
            );
            shapes.set_flat_input(1, [Some(bins + 1)])?;
        }
        (0..2).try_for_each(|output| shapes.set_output(output, [Some(1)]))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_input(0, DType::Float32)?;
        types.all_same()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (counts, edges, levels) =
            (call.inputs[0].data::<f32>(), call.inputs[1].data::<f32>(), self.num_quantized_bins as usize);
        let (least, middle) = (levels / 2, counts.len() / 2);
        let (scratch, mut losses) =
            (PerWorker::<f64>::new(2 * counts.len())?, Scratch::<f64>::new(middle + 1 - least)?);
        threads::for_each_item(losses.iter_mut().enumerate(), |(index, loss), worker| {
            *loss = scratch.with(worker, |scratch| divergence(counts, least + index, levels, scratch));
        });
        let (best, loss) = losses.iter().enumerate().fold((0, f32::MAX.into()), |best, (index, &loss)| {
            if loss < best.1 { (index, loss) } else { best }
        });
        call.outputs[0].fill(edges[middle + least + best + 1])?;
        call.outputs[1].fill(loss)
    }
}
