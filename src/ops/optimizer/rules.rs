//! What each optimizer does to one element of a weight and of its states.

use crate::cpu::simd::vectorize;
use crate::dtype::Float;

/// The most states that a rule has.
pub const MAX_STATES: usize = 3;

/// The running means of the gradient and of its square.
#[derive(Clone, Copy)]
pub struct Moments {
    pub beta1: f32,
    pub beta2: f32,
    pub epsilon: f64,
    /// The step, if the means are to be corrected for starting at zero.
    pub t: Option<i64>,
}

impl Moments {
    pub fn new(beta1: f32, beta2: f32, epsilon: impl Into<f64>) -> Self {
        Self { beta1, beta2, epsilon: epsilon.into(), t: None }
    }

    pub fn corrected(self, t: Option<i64>) -> Self {
        Self { t, ..self }
    }

    /// What the means are multiplied by.
    pub fn corrections(self) -> [f64; 2] {
        [self.beta1, self.beta2]
            .map(|beta| self.t.map_or(1.0, |t| 1.0 / (1.0 - f64::from(beta).powf(t as f64))))
    }
}

#[derive(Clone, Copy)]
pub enum Rule {
    Sgd,
    Momentum(f32),
    Nesterov(f32),
    SignSgd,
    Signum {
        momentum: f32,
        wd_lh: f32,
    },
    Adam(Moments),
    AdamW {
        moments: Moments,
        eta: f32,
    },
    /// Replaces the weight by the direction that LAMB moves it against.
    LambDirection(Moments),
    Ftml(Moments),
    Ftrl {
        lambda1: f32,
        beta: f32,
    },
    RmsProp {
        gamma1: f32,
        epsilon: f32,
        clip_weights: f32,
    },
    CentredRmsProp {
        gamma1: f32,
        gamma2: f32,
        epsilon: f32,
        clip_weights: f32,
    },
    /// `lr` includes the trust ratio.
    Lamb(Moments),
}

/// A rule with the settings that all rules have.
#[derive(Clone, Copy)]
pub struct Step {
    pub rule: Rule,
    pub lr: f32,
    pub wd: f32,
    pub rescale: f32,
    /// Negative for no limit.
    pub clip: f32,
}

#[inline(always)]
fn each<T: Float, const STATES: usize>(
    weights: &mut [T],
    gradients: &[T],
    states: &mut [&mut [T]; MAX_STATES],
    update: impl Fn(T, T, [T; STATES]) -> (T, [T; STATES]),
) {
    let len = weights.len();
    let mut states = states.iter_mut();
    let states: [&mut [T]; STATES] =
        std::array::from_fn(|_| states.next().map_or(&mut [][..], |state| state));
    let (gradients, mut states) = (&gradients[..len], states.map(|state| &mut state[..len]));
    for at in 0..len {
        let (weight, new) =
            update(weights[at], gradients[at], std::array::from_fn(|state| states[state][at]));
        weights[at] = weight;
        states.iter_mut().zip(new).for_each(|(state, new)| state[at] = new);
    }
}

#[inline(always)]
fn limit<T: Float>(bound: f32) -> impl Fn(T) -> T + Copy {
    let bound = if bound >= 0.0 { T::from_f64(bound.into()) } else { T::HIGHEST };
    move |x| {
        let x = if x > bound { bound } else { x };
        if x < -bound { -bound } else { x }
    }
}

#[inline(always)]
fn sign<T: Float>(x: T) -> T {
    (if x > T::ZERO { T::ONE } else { T::ZERO }) - if x < T::ZERO { T::ONE } else { T::ZERO }
}

#[inline(always)]
fn blend<T: Float>(kept: T, old: T, new: T) -> T {
    kept * old + (T::ONE - kept) * new
}

/// [`Moments`] in the type being computed in.
#[derive(Clone, Copy)]
struct Averages<T> {
    betas: [T; 2],
    /// What the means are multiplied by.
    corrections: [T; 2],
    epsilon: T,
}

impl<T: Float> Averages<T> {
    fn new(moments: Moments) -> Self {
        Self {
            betas: [moments.beta1, moments.beta2].map(|beta| T::from_f64(beta.into())),
            corrections: moments.corrections().map(T::from_f64),
            epsilon: T::from_f64(moments.epsilon),
        }
    }

    /// The mean over the root of the mean square, and the new means.
    #[inline(always)]
    fn advance(self, g: T, [mean, square]: [T; 2]) -> (T, [T; 2]) {
        let (mean, square) = (blend(self.betas[0], mean, g), blend(self.betas[1], square, g * g));
        (mean * self.corrections[0] / ((square * self.corrections[1]).sqrt() + self.epsilon), [mean, square])
    }
}

impl Step {
    /// The slices are equally long, but for the states that the rule doesn't have.
    pub fn apply<T: Float>(self, weights: &mut [T], gradients: &[T], states: &mut [&mut [T]; MAX_STATES]) {
        let real = |value: f32| T::from_f64(value.into());
        let ([lr, wd, rescale], clip) = ([self.lr, self.wd, self.rescale].map(real), limit::<T>(self.clip));
        macro_rules! rule {
            ($update:expr) => {
                vectorize(
                    #[inline(always)]
                    move || {
                        each(
                            weights,
                            gradients,
                            states,
                            #[inline(always)]
                            $update,
                        )
                    },
                )
            };
        }
        match self.rule {
            Rule::Sgd => {
                rule!(move |w: T, g: T, []: [T; 0]| ((T::ONE - lr * wd) * w - lr * clip(rescale * g), []))
            }
            Rule::Momentum(momentum) => rule!(move |w: T, g: T, [velocity]: [T; 1]| {
                let velocity = real(momentum) * velocity - lr * wd * w - lr * clip(rescale * g);
                (w + velocity, [velocity])
            }),
            Rule::Nesterov(momentum) => rule!(move |w: T, g: T, [velocity]: [T; 1]| {
                let (g, kept) = (clip(rescale * g), real(momentum) * velocity);
                let push = lr * (g + wd * w);
                let w = w + real(momentum) * (kept - push) - push;
                // As in MXNet 1.9.1, the momentum's decay is that of the new weight.
                (w, [kept - lr * (g + wd * w)])
            }),
            Rule::SignSgd => rule!(move |w: T, g: T, []: [T; 0]| ((T::ONE - lr * wd) * w - lr * sign(g), [])),
            Rule::Signum { momentum, wd_lh } => rule!(move |w: T, g: T, [velocity]: [T; 1]| {
                let velocity = blend(real(momentum), velocity, -(wd * w + clip(rescale * g)));
                ((T::ONE - lr * real(wd_lh)) * w + lr * sign(velocity), [velocity])
            }),
            Rule::Adam(moments) => {
                let averages = Averages::new(moments);
                rule!(move |w: T, g: T, means: [T; 2]| {
                    let (ratio, means) = averages.advance(clip(rescale * g + wd * w), means);
                    (w - lr * ratio, means)
                });
            }
            Rule::AdamW { moments, eta } => {
                let averages = Averages::new(moments);
                rule!(move |w: T, g: T, means: [T; 2]| {
                    let (ratio, means) = averages.advance(clip(rescale * g), means);
                    (w - real(eta) * (lr * ratio + wd * w), means)
                });
            }
            Rule::LambDirection(moments) | Rule::Lamb(moments) => {
                let (averages, moves) = (Averages::new(moments), matches!(self.rule, Rule::Lamb(_)));
                rule!(move |w: T, g: T, means: [T; 2]| {
                    let (ratio, means) = averages.advance(clip(rescale * g), means);
                    let direction = ratio + wd * w;
                    (if moves { w - lr * direction } else { direction }, means)
                });
            }
            Rule::Ftml(moments) => {
                let Averages { betas: [beta1, beta2], corrections, epsilon } = Averages::<T>::new(moments);
                rule!(move |w: T, g: T, [d, v, z]: [T; 3]| {
                    let g = clip(rescale * g + wd * w);
                    let v = blend(beta2, v, g * g);
                    let new_d = ((v * corrections[1]).sqrt() + epsilon) / (corrections[0] * lr);
                    let z = blend(beta1, z, g) - (new_d - beta1 * d) * w;
                    (-z / new_d, [new_d, v, z])
                });
            }
            Rule::Ftrl { lambda1, beta } => rule!(move |w: T, g: T, [z, n]: [T; 2]| {
                let g = clip(rescale * g);
                let root = (n + g * g).sqrt();
                let z = z + g - (root - n.sqrt()) * w / lr;
                let w = (sign(z) * real(lambda1) - z) / ((real(beta) + root) / lr + wd);
                (if z.abs() <= real(lambda1) { T::ZERO } else { w }, [z, n + g * g])
            }),
            Rule::RmsProp { gamma1, epsilon, clip_weights } => {
                let clip_weight = limit::<T>(clip_weights);
                rule!(move |w: T, g: T, [n]: [T; 1]| {
                    let g = clip(rescale * g + wd * w);
                    let n = blend(real(gamma1), n, g * g);
                    (clip_weight(w - lr * g / (n + real(epsilon)).sqrt()), [n])
                });
            }
            Rule::CentredRmsProp { gamma1, gamma2, epsilon, clip_weights } => {
                let clip_weight = limit::<T>(clip_weights);
                rule!(move |w: T, g: T, [n, mean, delta]: [T; 3]| {
                    let g = clip(rescale * g + wd * w);
                    let (n, mean) = (blend(real(gamma1), n, g * g), blend(real(gamma1), mean, g));
                    let delta = real(gamma2) * delta - lr * g / (n - mean * mean + real(epsilon)).sqrt();
                    (clip_weight(w + delta), [n, mean, delta])
                });
            }
        }
    }
}
