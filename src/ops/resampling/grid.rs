//! Spatial transformers. A grid `(batch, 2, height, width)` gives the x and the y at which each pixel of a result
//! reads its image, both from -1 to 1.

use bytemuck::{Pod, Zeroable};

use super::points::{Extent, Guides, Point, Sample, Sampler, Sampling, SamplingStep};
use super::positive_pair;
use crate::cpu::threads;
use crate::cuda::{self, Divisor, Kernel};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "BilinearSampler",
            "Interpolates each image at the points of a grid.",
            |given: Hint| Ok(Sample(given)),
        )
        .inputs(&["data", "grid"]),
        Definition::new(
            "GridGenerator",
            "Makes a grid from affine maps or from optical flow.",
            |given: Generation| match given.transform_type {
                Transform::Affine => Generator::affine(&given.target_shape),
                Transform::Warp => Ok(Generator::Warp),
            },
        )
        .monitored_as("data"),
        Definition::new(
            "SpatialTransformer",
            "Warps each image by an affine map.",
            |given: Transformation| Generator::affine(&given.target_shape).map(Transformer),
        )
        .inputs(&["data", "loc"]),
    ]
}

parameters! {
    struct Hint {
        /// A tuning hint, which has no effect.
        cudnn_off: Option<bool> = None,
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Grid {
    /// A struct of a kernel can't be empty.
    unused: usize,
}

impl Sampler for Grid {
    const KERNEL: &'static str = "grid";

    #[inline]
    fn for_each<T: Float>(
        &self,
        extent: &Extent,
        guides: Guides<T>,
        _: usize,
        mut visit: impl FnMut(usize, Point<T>),
    ) {
        let gains = extent.size.map(|length| T::from_f64((length - 1) as f64 / 2.0));
        for bin in 0..extent.bins {
            let slots = [extent.bins + bin, bin];
            let at = [0, 1].map(|axis| (guides.offsets[slots[axis]] + T::ONE) * gains[axis]);
            visit(bin, Point { plane: 0, at, weight: T::ONE, slots, gains });
        }
    }
}

impl Sampling for Hint {
    type Sampler = Grid;

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [batch, channels, ..] = shapes.input_dims::<4>(0)?;
        shapes.set_input(1, [batch, Some(2), None, None])?;
        let [batch, _, height, width] = shapes.input_dims(1)?;
        shapes.set_output(0, [batch, channels, height, width])
    }

    fn sampler(&self, _: &Shape) -> Grid {
        Grid::zeroed()
    }
}

choices! { enum Transform { Affine = "affine", Warp = "warp" } }

parameters! {
    struct Generation {
        /// Whether data holds a 2 by 3 matrix for each image, or a displacement in pixels for each pixel.
        transform_type: Transform,
        /// The height and the width of the grid of an affine map.
        target_shape: Tuple<i64> = Tuple::from_slice(&[0, 0]),
    }
}

#[derive(Clone, Copy)]
enum Generator {
    Affine([usize; 2]),
    Warp,
}

impl Generator {
    fn affine(target_shape: &[i64]) -> Result<Self> {
        let size = positive_pair("target_shape", target_shape)?;
        ensure!(!size.contains(&1), "target_shape has a 1, but a grid from -1 to 1 needs at least 2 points");
        Ok(Self::Affine(size))
    }

    /// The grid's shape, given which input it is made from.
    fn infer(self, shapes: &mut Shapes, input: usize) -> Result<[Dim; 4]> {
        if let Self::Affine([height, width]) = self {
            shapes.set_input(input, [None, Some(6)])?;
            return Ok([shapes.input(input).dim(0), Some(2), Some(height), Some(width)]);
        }
        shapes.set_input(input, [None, Some(2), None, None])?;
        let dims = shapes.input_dims(input)?;
        ensure!(
            !dims[2..].contains(&Some(1)),
            "data has a side of 1, but a grid from -1 to 1 needs at least 2 points"
        );
        Ok(dims)
    }

    fn run(self, source: Tensor, grid: &mut TensorMut) -> Result<()> {
        let ([height, width], is_warp) = ([grid.shape[2], grid.shape[3]], matches!(self, Self::Warp));
        if grid.size() == 0 {
            return Ok(());
        }
        if source.device().is_gpu() {
            return Kernel::new("points", "generate").of(source.dtype).launch_struct(
                source.device().id,
                cuda::Grid::elements(grid.size()),
                &[
                    &[source.address(), grid.address(), grid.size(), is_warp.into()],
                    &[height, width].map(Divisor::new),
                ],
            );
        }
        with_type!(float source.dtype, T => {
            let (source, steps) = (source.data::<T>(), [width, height].map(|length| 2.0 / (length - 1) as T));
            threads::for_each_chunk(grid.data_mut::<T>(), height * width, |plane, values| {
                for (at, value) in values.iter_mut().enumerate() {
                    let place = [(at % width) as T * steps[0] - 1.0, (at / width) as T * steps[1] - 1.0];
                    *value = match is_warp {
                        true => place[plane % 2] + source[plane * height * width + at] * steps[plane % 2],
                        false => source[3 * plane] * place[0] + source[3 * plane + 1] * place[1] + source[3 * plane + 2],
                    };
                }
            });
        });
        Ok(())
    }

    /// From the gradient of the grid to that of what it was made from.
    fn pull_back(self, g: &mut Gradient, head: Value) -> Result<Value> {
        let Spec { shape, dtype } = g.spec(head);
        // The head times evenly spaced values along one of its axes.
        let weighted = |g: &mut Gradient, axis: usize, [start, stop]: [f64; 2]| {
            let values = g.apply(
                "_linspace",
                &[],
                &[("start", &start), ("stop", &stop), ("num", &shape[axis]), ("dtype", &dtype)],
            )?;
            let values =
                g.reshape(values, &Shape::new((0..4).map(|at| if at == axis { shape[axis] } else { 1 }))?)?;
            g.apply("broadcast_mul", &[head, values], &[])
        };
        if matches!(self, Self::Warp) {
            return weighted(g, 1, [3, 2].map(|axis| 2.0 / (shape[axis] as f64 - 1.0)));
        }
        let mut columns = [weighted(g, 3, [-1.0, 1.0])?, weighted(g, 2, [-1.0, 1.0])?, head];
        for column in &mut columns {
            *column = g.apply("sum", &[*column], &[("axis", &"(2,3)")])?;
        }
        g.apply("stack", &columns, &[("axis", &2)])
    }
}

impl Operator for Generator {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let grid = self.infer(shapes, 0)?;
        shapes.set_output(0, grid)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.run(call.inputs[0], &mut call.outputs[0]))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let gradient = self.pull_back(g, g.head(0))?;
        g.set(0, gradient)
    }
}

choices! { enum OnlyAffine { Affine = "affine" } }
choices! { enum OnlyBilinear { Bilinear = "bilinear" } }

parameters! {
    struct Transformation {
        /// The height and the width of the result.
        target_shape: Tuple<i64> = Tuple::from_slice(&[0, 0]),
        /// The kind of map.
        transform_type: OnlyAffine,
        /// The kind of interpolation.
        sampler_type: OnlyBilinear,
        /// A tuning hint, which has no effect.
        cudnn_off: Option<bool> = None,
    }
}

struct Transformer(Generator);

impl Operator for Transformer {
    fn outputs(&self) -> Outputs {
        Outputs { visible: 1, total: 2 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "grid"][output].into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [batch, channels, ..] = shapes.input_dims::<4>(0)?;
        shapes.set_input(1, [batch, None])?;
        let grid = self.0.infer(shapes, 1)?;
        shapes.set_output(1, grid)?;
        shapes.set_output(0, [grid[0], channels, grid[2], grid[3]])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let ([data, maps], [output, grid]) = (*leading(&mut call.inputs), leading(&mut call.outputs));
            self.0.run(maps, grid)?;
            SamplingStep::new(Grid::zeroed(), Extent::new(data.shape, output.shape))
                .run(&[data, grid.view()], output)
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let pass =
            SamplingStep::new(Grid::zeroed(), Extent::new(&g.shape(g.input(0)), &g.shape(g.output(0))));
        let (data, grid) = pass.pull_back(g, &[g.input(0), g.output(1)], g.head(0))?;
        g.set(0, data)?;
        let maps = grid.map(|grid| self.0.pull_back(g, grid)).transpose()?;
        maps.map_or(Ok(()), |maps| g.set(1, maps))
    }
}
