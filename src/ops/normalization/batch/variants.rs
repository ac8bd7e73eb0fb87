//! `BatchNorm_v1` and `SyncBatchNorm`: `BatchNorm` over axis 1, with the variance as the third output.

use super::{BatchNorm, Partners};
use crate::engine::prelude::*;

pub fn definitions() -> [Definition; 2] {
    [
        Definition::new("BatchNorm_v1", "The first version of BatchNorm.", |given: Parameters| {
            Ok(given.build())
        })
        .inputs(&["data", "gamma", "beta"])
        .relisting("ndev", None)
        .relisting("key", None),
        Definition::new(
            "_contrib_SyncBatchNorm",
            "BatchNorm of a batch that is spread over several devices.",
            |given: Parameters| Ok(given.build()),
        )
        .inputs(&super::INPUTS)
        .relisting("key", Some("string, required")),
    ]
}

parameters! {
    struct Parameters {
        /// Added to the variance.
        eps: f32 = 1e-3,
        /// The share of the moving statistics that a training step keeps.
        momentum: f32 = 0.9,
        /// Uses 1 in place of gamma.
        fix_gamma: bool = true,
        /// Uses the moving statistics in training too, and leaves them unchanged.
        use_global_stats: bool = false,
        /// Also returns the mean and the variance.
        output_mean_var: bool = false,
        /// How many devices share the batch.
        ndev: i32 = 1,
        /// Names the layer among the devices.
        key: String = String::new(),
    }
}

impl Parameters {
    fn build(self) -> BatchNorm {
        let Self { eps, momentum, fix_gamma, use_global_stats, output_mean_var, ndev, key } = self;
        let (eps, gives_variance) = (eps.into(), output_mean_var);
        BatchNorm {
            eps,
            momentum,
            fix_gamma,
            use_global_stats,
            output_mean_var,
            axis: 1,
            gives_variance,
            partners: (ndev > 1).then_some(Partners { key, count: ndev as usize }),
            has_cudnn_form: false,
        }
    }
}
