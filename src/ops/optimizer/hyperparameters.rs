//! The parameters that optimizers share, each described once.

/// Declares a struct of parameters from their names. One that is not listed here is written out in braces.
macro_rules! hyperparameters {
    ($($name:ident: [$($field:tt)+];)+) => { $(hyperparameters!(@ $name [] $($field)+);)+ };
    (@ $name:ident [$($done:tt)*]) => { parameters! { struct $name { $($done)* } } };
    (@ $name:ident [$($done:tt)*] {$($field:tt)+} $($rest:tt)*) => {
        hyperparameters!(@ $name [$($done)* $($field)+,] $($rest)*);
    };
    (@ $name:ident $done:tt $field:ident $($rest:tt)*) => { shared!($field: @ $name $done; $($rest)*); };
}

/// Defines `shared`, which spells out the field that it is given and goes on. `$d` is a dollar sign.
macro_rules! shared_fields {
    ($d:tt $(#[doc = $description:literal] $field:ident: $type:ty $(= $default:expr)?,)+) => {
        macro_rules! shared {$(
            ($field: @ $d name:ident $d done:tt; $d($d rest:tt)*) => {
                hyperparameters!(@ $d name $d done {#[doc = $description] $field: $type $(= $default)?} $d($d rest)*);
            };
        )+}
    };
}

shared_fields! { $
    /// The learning rate.
    lr: f32,
    /// The learning rate of each weight.
    lrs: Tuple<f32>,
    /// The weight decay.
    wd: f32 = 0.0,
    /// The decay of each weight.
    wds: Tuple<f32>,
    /// How much of the momentum a step keeps.
    momentum: f32 = 0.0,
    /// How much of the gradient's mean a step keeps.
    beta1: f32 = 0.9,
    /// How much of the mean of its square a step keeps.
    beta2: f32 = 0.999,
    /// How much of the running means a step keeps.
    gamma1: f32 = 0.95,
    /// Keeps the divisor from zero.
    epsilon: f32 = 1e-8,
    /// The number of this step, from 1.
    t: i32,
    /// Whether to make up for the means starting at zero.
    bias_correction: bool = true,
    /// A factor for the gradient.
    rescale_grad: f32 = 1.0,
    /// The gradient's greatest magnitude, unless negative.
    clip_gradient: f32 = -1.0,
    /// The weight's greatest magnitude, unless negative.
    clip_weights: f32 = -1.0,
    /// The least value of the weight's norm, unless negative.
    lower_bound: f32 = -1.0,
    /// The greatest value of the weight's norm, unless negative.
    upper_bound: f32 = -1.0,
    /// It affects only sparse gradients.
    lazy_update: bool = true,
    /// The number of weights.
    num_weights: i32 = 1,
}
