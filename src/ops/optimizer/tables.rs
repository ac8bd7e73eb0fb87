//! The names, inputs and parameters of the updates.

use super::rules::{Moments, Rule, Step};
use super::update::{Group, Laziness, Settings, Update};
use crate::engine::prelude::*;
use crate::parameters::Parameters;

hyperparameters! {
    Sgd: [lr wd rescale_grad clip_gradient lazy_update];
    SgdMomentum: [lr momentum wd rescale_grad clip_gradient lazy_update];
    Nesterov: [lr momentum wd rescale_grad clip_gradient];
    SignSgd: [lr wd rescale_grad clip_gradient];
    Signum: [lr momentum wd rescale_grad clip_gradient
        {#[doc = "The decay that bypasses the momentum."] wd_lh: f32 = 0.0}];
    Adam: [lr beta1 beta2 epsilon wd rescale_grad clip_gradient lazy_update];
    AdamW: [lr beta1 beta2 epsilon wd {#[doc = "A factor for the whole step."] eta: f32} clip_gradient];
    Ftml: [lr {#[doc = "How much of the gradient's mean a step keeps."] beta1: f32 = 0.6} beta2
        {#[doc = "Keeps the divisor from zero."] epsilon: f64 = f64::from(1e-8f32)} t wd rescale_grad
        {#[doc = "The gradient's greatest magnitude, unless negative."] clip_grad: f32 = -1.0}];
    Ftrl: [lr {#[doc = "The strength of the L1 penalty."] lamda1: f32 = 0.01}
        {#[doc = "Damps the first steps."] beta: f32 = 1.0} wd rescale_grad clip_gradient];
    RmsProp: [lr gamma1 epsilon wd rescale_grad clip_gradient clip_weights];
    CentredRmsProp: [lr gamma1 {#[doc = "How much of the momentum a step keeps."] gamma2: f32 = 0.9}
        epsilon wd rescale_grad clip_gradient clip_weights];
    ManySgd: [lrs wds rescale_grad clip_gradient num_weights];
    ManyMomentum: [lrs wds momentum rescale_grad clip_gradient num_weights];
    PreloadedSgd: [rescale_grad clip_gradient num_weights];
    PreloadedMomentum: [momentum rescale_grad clip_gradient num_weights];
    ManyAdamW: [lrs beta1 beta2 epsilon wds
        {#[doc = "A factor for each weight's whole step."] etas: Tuple<f32>} clip_gradient num_weights];
}

const PLAIN: Group = &["weight", "grad"];
const MIXED: Group = &["weight", "grad", "weight32"];
const MOMENTUM: Group = &["weight", "grad", "mom"];
const MIXED_MOMENTUM: Group = &["weight", "grad", "mom", "weight32"];
pub const MOMENTS: Group = &["weight", "grad", "mean", "var"];
pub const MIXED_MOMENTS: Group = &["weight", "grad", "mean", "var", "weight32"];

/// A step from parameters that have the usual names.
macro_rules! step {
    ($p:ident, $rule:expr) => {
        step!($p, $rule, $p.lr, $p.wd)
    };
    ($p:ident, $rule:expr, $lr:expr, $wd:expr) => {
        Step { rule: $rule, lr: $lr, wd: $wd, rescale: $p.rescale_grad, clip: $p.clip_gradient }
    };
}

fn one<P: Parameters + 'static>(
    name: &'static str,
    summary: &'static str,
    group: Group,
    step: fn(P) -> Step,
) -> Definition {
    Definition::new(name, summary, move |p| Ok(Update::one(group, step(p)))).inputs(group)
}

/// Likewise, for an update that has a sparse form.
fn lazy<P: Parameters + 'static>(
    [name, alias]: [&'static str; 2],
    summary: &'static str,
    group: Group,
    laziness: fn(&P) -> Laziness,
    step: fn(P) -> Step,
) -> Definition {
    let build = move |p| {
        let laziness = laziness(&p);
        Ok(Update::one(group, step(p)).with_laziness(laziness))
    };
    Definition::new(name, summary, build).inputs(group).aliases(&[alias])
}

pub fn many<P: Parameters + 'static>(
    name: &'static str,
    summary: &'static str,
    group: Group,
    build: fn(Group, P) -> Result<Update>,
) -> Definition {
    Definition::new(name, summary, move |p| build(group, p)).variadic("data", "")
}

fn many_sgd(group: Group, p: ManySgd) -> Result<Update> {
    let lists = [("lrs", p.lrs.len()), ("wds", p.wds.len())];
    Update::many(group, ("num_weights", p.num_weights), &lists, |at| {
        step!(p, Rule::Sgd, p.lrs[at], p.wds[at])
    })
}

fn many_momentum(group: Group, p: ManyMomentum) -> Result<Update> {
    let (lists, rule) = ([("lrs", p.lrs.len()), ("wds", p.wds.len())], Rule::Momentum(p.momentum));
    Update::many(group, ("num_weights", p.num_weights), &lists, |at| step!(p, rule, p.lrs[at], p.wds[at]))
}

fn preloaded(group: Group, num_weights: i32, step: Step) -> Result<Update> {
    Ok(Update::many(group, ("num_weights", num_weights), &[], |_| step)?.with(Settings::Preloaded))
}

fn adamw(name: &'static str, summary: &'static str, group: Group) -> Definition {
    let build = move |p: AdamW| {
        let rule = Rule::AdamW { moments: Moments::new(p.beta1, p.beta2, p.epsilon), eta: p.eta };
        let step = Step { rule, lr: p.lr, wd: p.wd, rescale: 1.0, clip: p.clip_gradient };
        Ok(Update::one(group, step).with(Settings::Rescaled))
    };
    Definition::new(name, summary, build).inputs(&[group, &["rescale_grad"]].concat())
}

fn many_adamw(group: Group, p: ManyAdamW) -> Result<Update> {
    let lists = [("lrs", p.lrs.len()), ("wds", p.wds.len()), ("etas", p.etas.len())];
    let step = |at: usize| {
        let rule = Rule::AdamW { moments: Moments::new(p.beta1, p.beta2, p.epsilon), eta: p.etas[at] };
        Step { rule, lr: p.lrs[at], wd: p.wds[at], rescale: 1.0, clip: p.clip_gradient }
    };
    Ok(Update::many(group, ("num_weights", p.num_weights), &lists, step)?.with(Settings::Rescaled))
}

#[rustfmt::skip]
pub fn definitions() -> Vec<Definition> {
    let sgd = |p: Sgd| step!(p, Rule::Sgd);
    let momentum = |p: SgdMomentum| step!(p, Rule::Momentum(p.momentum));
    let nesterov = |p: Nesterov| step!(p, Rule::Nesterov(p.momentum));
    let preloaded_sgd = |group, p: PreloadedSgd| preloaded(group, p.num_weights, step!(p, Rule::Sgd, 0.0, 0.0));
    let preloaded_momentum = |group, p: PreloadedMomentum| {
        preloaded(group, p.num_weights, step!(p, Rule::Momentum(p.momentum), 0.0, 0.0))
    };
    vec![
        lazy(["sgd_update", "_sparse_sgd_update"], "A step of SGD.", PLAIN,
            |p: &Sgd| Laziness::Optional(p.lazy_update), sgd),
        one("mp_sgd_update", "SGD in mixed precision.", MIXED, sgd),
        lazy(["sgd_mom_update", "_sparse_sgd_mom_update"], "SGD with momentum.", MOMENTUM,
            |p: &SgdMomentum| Laziness::Optional(p.lazy_update), momentum),
        one("mp_sgd_mom_update", "SGD with momentum, in mixed precision.", MIXED_MOMENTUM, momentum),
        one("nag_mom_update", "Nesterov's accelerated gradient.", MOMENTUM, nesterov),
        one("mp_nag_mom_update", "Nesterov's method in mixed precision.", MIXED_MOMENTUM, nesterov),
        one("signsgd_update", "SGD on the gradient's sign.", PLAIN, |p: SignSgd| step!(p, Rule::SignSgd)),
        one("signum_update", "SGD on the momentum's sign.", MOMENTUM, |p: Signum| {
            step!(p, Rule::Signum { momentum: p.momentum, wd_lh: p.wd_lh })
        }),
        lazy(["adam_update", "_sparse_adam_update"], "A step of Adam.", MOMENTS,
            |p: &Adam| Laziness::Optional(p.lazy_update), |p: Adam| {
            step!(p, Rule::Adam(Moments::new(p.beta1, p.beta2, p.epsilon)))
        }),
        one("ftml_update", "Follow the moving leader.", &["weight", "grad", "d", "v", "z"], |p: Ftml| {
            let rule = Rule::Ftml(Moments::new(p.beta1, p.beta2, p.epsilon).corrected(Some(p.t.into())));
            Step { rule, lr: p.lr, wd: p.wd, rescale: p.rescale_grad, clip: p.clip_grad }
        }),
        lazy(["ftrl_update", "_sparse_ftrl_update"], "Follow the regularised leader.",
            &["weight", "grad", "z", "n"], |_| Laziness::AllSparse,
            |p: Ftrl| step!(p, Rule::Ftrl { lambda1: p.lamda1, beta: p.beta })),
        one("rmsprop_update", "A step of RMSProp.", &["weight", "grad", "n"], |p: RmsProp| {
            step!(p, Rule::RmsProp { gamma1: p.gamma1, epsilon: p.epsilon, clip_weights: p.clip_weights })
        }),
        one("rmspropalex_update", "Centred RMSProp with momentum.",
            &["weight", "grad", "n", "g", "delta"], |p: CentredRmsProp| {
            let CentredRmsProp { gamma1, gamma2, epsilon, clip_weights, .. } = p;
            step!(p, Rule::CentredRmsProp { gamma1, gamma2, epsilon, clip_weights })
        }),
        adamw("_adamw_update", "Adam with decoupled weight decay.", MOMENTS),
        adamw("_mp_adamw_update", "AdamW in mixed precision.", MIXED_MOMENTS),

        many("multi_sgd_update", "sgd_update for many weights.", PLAIN, many_sgd),
        many("multi_mp_sgd_update", "mp_sgd_update for many weights.", MIXED, many_sgd),
        many("multi_sgd_mom_update", "sgd_mom_update for many weights.", MOMENTUM, many_momentum),
        many("multi_mp_sgd_mom_update", "mp_sgd_mom_update for many weights.", MIXED_MOMENTUM, many_momentum),
        many("_multi_adamw_update", "_adamw_update for many weights.", MOMENTS, many_adamw),
        many("_multi_mp_adamw_update", "_mp_adamw_update for many weights.", MIXED_MOMENTS, many_adamw),
        many("preloaded_multi_sgd_update", "multi_sgd_update with rates in arrays.", PLAIN, preloaded_sgd),
        many("preloaded_multi_mp_sgd_update", "multi_mp_sgd_update with rates in arrays.",
            MIXED, preloaded_sgd),
        many("preloaded_multi_sgd_mom_update", "multi_sgd_mom_update with rates in arrays.",
            MOMENTUM, preloaded_momentum),
        many("preloaded_multi_mp_sgd_mom_update", "multi_mp_sgd_mom_update with rates in arrays.",
            MIXED_MOMENTUM, preloaded_momentum),
    ]
}
