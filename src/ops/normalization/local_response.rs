//! `LRN`: divides each element by a power of the sum of squares of its neighbours across channels.

use crate::cpu::lanewise::{Elementary, per_task};
use crate::cpu::simd::vectorize;
use crate::cpu::threads;
use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::prelude::*;

pub fn definition() -> Definition {
    Definition::new(
        "LRN",
        "Normalises each element by its neighbours across channels.",
        |given: LocalResponse| {
            ensure!(given.nsize % 2 == 1, "nsize is {}, but must be odd", given.nsize);
            Ok(given)
        },
    )
    .monitored_as("data")
}

parameters! {
    struct LocalResponse {
        /// The weight of the mean square.
        alpha: f32 = 1e-4,
        /// The exponent of the divisor.
        beta: f32 = 0.75,
        /// Added to the weighted mean square.
        knorm: f32 = 2.0,
        /// The number of channels in a window.
        nsize: u32,
    }
}

/// Sets each element to `finish(itself, the sum of term(neighbour) over a window of channels)`.
#[inline(always)]
fn over_windows<T: Float>(
    call: &mut Call,
    size: u32,
    term: impl Fn(T) -> T + Sync,
    finish: impl Fn(T, T) -> T + Copy + Sync,
) {
    let (data, (_, channels, inner)) = (call.inputs[0].data::<T>(), call.inputs[0].shape.around(1));
    let (reach, each) = (size as usize / 2, per_task(inner));
    threads::for_each_chunk(call.outputs[0].data_mut::<T>(), each * inner, |task, planes| {
        vectorize(
            #[inline(always)]
            || {
                // The loop vectorises only if what it captured is a copy, which no store can change.
                let finish = { finish };
                for (sums, plane) in planes.chunks_mut(inner).zip(task * each..) {
                    let channel = plane % channels;
                    sums.fill(T::ZERO);
                    for other in plane - reach.min(channel)..=plane + reach.min(channels - 1 - channel) {
                        sums.iter_mut().zip(&data[other * inner..]).for_each(|(sum, &x)| *sum += term(x));
                    }
                    for (sum, &x) in sums.iter_mut().zip(&data[plane * inner..]) {
                        *sum = finish(x, *sum);
                    }
                }
            },
        )
    });
}

/// Queues the sums over windows, or with a weight, base and power the whole normalisation.
fn launch(call: &Call, size: u32, divisor: Option<[f64; 3]>) -> Result<()> {
    let (data, (_, channels, inner)) = (call.inputs[0], call.inputs[0].shape.around(1));
    let leading = [data.address(), call.outputs[0].address(), data.size(), size as usize / 2];
    Kernel::new("normalization", "local_response").of(data.dtype).launch_struct(
        call.device.id,
        Grid::elements(data.size()),
        &[
            &leading,
            &[channels, inner].map(Divisor::new),
            &usize::from(divisor.is_some()),
            &divisor.unwrap_or_default(),
        ],
    )
}

impl LocalResponse {
    fn weight(&self) -> f64 {
        f64::from(self.alpha) / f64::from(self.nsize)
    }

    fn divisor(&self) -> [f64; 3] {
        [self.weight(), self.knorm.into(), (-self.beta).into()]
    }

    fn compute<T: Elementary>(&self, call: &mut Call) {
        let [weight, base, power] = self.divisor().map(T::from_f64);
        // Nearly every network has this exponent, which two roots give sooner.
        if self.beta == 0.75 {
            return over_windows(
                call,
                self.nsize,
                |x: T| x * x,
                #[inline(always)]
                move |x, sum| {
                    let root = (base + weight * sum).sqrt();
                    x / (root * root.sqrt())
                },
            );
        }
        over_windows(
            call,
            self.nsize,
            |x: T| x * x,
            #[inline(always)]
            move |x, sum| x * ((base + weight * sum).log() * power).exp(),
        );
    }
}

impl Operator for LocalResponse {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.input_dims::<4>(0)?;
        shapes.all_same()
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call));
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        launch(call, self.nsize, Some(self.divisor()))
    }

    /// With `n` the base of the divisor, it is `head n^-beta - 2 beta weight x window(head x n^(-beta - 1))`.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (data, window, beta) = (g.input(0), WindowSum(self.nsize), f64::from(self.beta));
        let scalar =
            |g: &mut Gradient, name, value, scalar: f64| g.apply(name, &[value], &[("scalar", &scalar)]);
        let squares = g.apply("square", &[data], &[])?;
        let sums = window.apply(g, squares)?;
        let weighted = scalar(g, "_mul_scalar", sums, self.weight())?;
        let base = scalar(g, "_plus_scalar", weighted, self.knorm.into())?;
        let scale = scalar(g, "_power_scalar", base, -beta)?;
        let direct = g.apply("elemwise_mul", &[g.head(0), scale], &[])?;
        let product = g.apply("elemwise_mul", &[direct, data], &[])?;
        let ratio = g.apply("elemwise_div", &[product, base], &[])?;
        let spread = window.apply(g, ratio)?;
        let across = g.apply("elemwise_mul", &[spread, data], &[])?;
        let across = scalar(g, "_mul_scalar", across, 2.0 * beta * self.weight())?;
        let gradient = g.apply("elemwise_sub", &[direct, across], &[])?;
        g.set(0, gradient)
    }
}

/// The sum over a window of this many channels. It is its own transpose.
#[derive(Clone, Copy)]
struct WindowSum(u32);

impl WindowSum {
    fn apply(self, g: &mut Gradient, value: Value) -> Result<Value> {
        Ok(g.custom("_backward_LRN", self, &[value], &[g.spec(value)])?[0])
    }
}

impl Operator for WindowSum {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => over_windows(call, self.0, |x: T| x, |_, sum| sum));
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        launch(call, self.0, None)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let gradient = self.apply(g, g.head(0))?;
        g.set(0, gradient)
    }
}
