//! Operators that put an array's elements in another order.

use super::{Movement, Plan, distinct_axes, moved, named_axis, scaled};
use crate::cpu::movement::View;
use crate::engine::prelude::*;
use crate::shape::{MAX_RANK, Tupled};

pub fn definitions() -> Vec<Definition> {
    let blocks = |name, summary, to_space| {
        Definition::new(name, summary, move |BlockSize { block_size }| {
            ensure!(block_size > 0, "block_size is {block_size}, but must be at least 1");
            moved(Blocks { side: block_size as usize, to_space })
        })
    };
    vec![
        Definition::new("transpose", "Permutes the axes.", moved::<Transpose>),
        Definition::new("SwapAxis", "Exchanges two axes.", moved::<SwapAxis>)
            .monitored_as("data")
            .aliases(&["_npi_swapaxes", "swapaxes"]),
        Definition::new("reverse", "Reverses the order along some axes.", moved::<Reverse>)
            .monitored_as("data")
            .aliases(&["flip"]),
        Definition::new("_np_transpose", "Permutes the axes.", moved::<NumpyTranspose>).inputs(&["a"]),
        Definition::new("_np_moveaxis", "Moves some axes to new positions.", moved::<MoveAxis>)
            .inputs(&["a"]),
        Definition::new("_npi_flip", "Reverses the order along some axes.", moved::<Flip>)
            .monitored_as("data"),
        Definition::new("_npi_rot90", "Turns the array by quarters in the plane of two axes.", moved::<Turn>)
            .monitored_as("data"),
        blocks("depth_to_space", "Spreads groups of channels over blocks of pixels.", true)
            .monitored_as("data"),
        blocks("space_to_depth", "Stacks blocks of pixels as groups of channels.", false)
            .monitored_as("data"),
    ]
}

trait Permutation: Send + Sync + 'static {
    /// The input's axis that each of the output's is.
    fn order(&self, rank: usize) -> Result<Axes<usize>>;
}

impl<P: Permutation> Movement for P {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (input, output) = (shapes.input(0), shapes.output(0));
        let Some(rank) = input.rank().or(output.rank()) else { return Ok(()) };
        let order = self.order(rank)?;
        shapes.set_output(0, order.iter().map(|&axis| input.dim(axis)).collect::<PartialShape>())?;
        let mut dims = Axes::from_elem(None, rank);
        order.iter().enumerate().for_each(|(at, &axis)| dims[axis] = output.dim(at));
        shapes.set_input(0, dims)
    }

    fn plan(&self, inputs: &[&Shape], _: &[&Shape]) -> Result<Plan> {
        Plan::reading(View::whole(inputs[0]).permuted(&self.order(inputs[0].rank())?))
    }
}

parameters! {
    struct Transpose {
        /// The axis of the input that each axis of the output is. By default, their order is reversed.
        axes: Tuple<i64> = Tuple::new(),
    }
}

impl Permutation for Transpose {
    fn order(&self, rank: usize) -> Result<Axes<usize>> {
        if self.axes.is_empty() {
            return Ok((0..rank).rev().collect());
        }
        permutation(&self.axes, rank, "MXNetError")
    }
}

/// A repeated axis raises `exception`.
fn permutation(axes: &[i64], rank: usize, exception: &'static str) -> Result<Axes<usize>> {
    ensure!(axes.len() == rank, "axes has {} entries, but data has {rank} axes", axes.len());
    let order: Axes<usize> =
        axes.iter().map(|&axis| named_axis("axes", axis, rank)).collect::<Result<_>>()?;
    if !(0..rank).all(|axis| order.contains(&axis)) {
        let text = format!("axes is {}, but must name each axis once", Tupled(axes));
        return Err(Error::invalid(text).raised_as(exception));
    }
    Ok(order)
}

parameters! {
    struct NumpyTranspose {
        /// The axis of the input that each axis of the output is. By default, their order is reversed.
        axes: Option<Tuple<i64>> = None => "Shape(tuple), optional, default=None",
    }
}

impl Permutation for NumpyTranspose {
    fn order(&self, rank: usize) -> Result<Axes<usize>> {
        self.axes.as_ref().map_or(Ok((0..rank).rev().collect()), |axes| permutation(axes, rank, "ValueError"))
    }
}

parameters! {
    struct MoveAxis {
        /// The axes to move.
        source: Tuple<i64>,
        /// Where each of them goes.
        destination: Tuple<i64>,
    }
}

impl Permutation for MoveAxis {
    fn order(&self, rank: usize) -> Result<Axes<usize>> {
        let sources = distinct_axes("source", &self.source, rank)?;
        let destinations = distinct_axes("destination", &self.destination, rank)?;
        let (given, wanted) = (sources.len(), destinations.len());
        ensure!(given == wanted, "source has {given} entries, but destination has {wanted}");
        let mut order: Axes<usize> = (0..rank).filter(|axis| !sources.contains(axis)).collect();
        for axis in 0..rank {
            if let Some(at) = destinations.iter().position(|&destination| destination == axis) {
                order.insert(axis, sources[at]);
            }
        }
        Ok(order)
    }
}

parameters! {
    struct SwapAxis {
        /// One axis.
        dim1: i32 = 0,
        /// The other axis.
        dim2: i32 = 0,
    }
}

impl Permutation for SwapAxis {
    fn order(&self, rank: usize) -> Result<Axes<usize>> {
        let mut order: Axes<usize> = (0..rank).collect();
        order.swap(named_axis("dim1", self.dim1, rank)?, named_axis("dim2", self.dim2, rank)?);
        Ok(order)
    }
}

parameters! {
    struct Reverse {
        /// The axes to reverse.
        axis: Tuple<i64>,
    }
}

impl Movement for Reverse {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        ensure!(self.axis.len() <= MAX_RANK, "axis has {} entries, which is too many", self.axis.len());
        let Some(rank) = shapes.same([0], [0])?.rank() else { return Ok(()) };
        self.axis.iter().try_for_each(|&axis| resolve_axis(axis, rank).map(drop))
    }

    fn plan(&self, inputs: &[&Shape], _: &[&Shape]) -> Result<Plan> {
        let axes = self.axis.iter().map(|&axis| resolve_axis(axis, inputs[0].rank()));
        Plan::reading(reversed(inputs[0], &axes.collect::<Result<Axes<_>>>()?))
    }
}

fn reversed(shape: &Shape, axes: &[usize]) -> View {
    let reverse =
        |view: View, &axis: &usize| view.narrowed(axis, shape[axis].saturating_sub(1), shape[axis], -1);
    axes.iter().fold(View::whole(shape), reverse)
}

parameters! {
    struct Flip {
        /// The axes to reverse, or None for all.
        axis: Option<Tuple<i64>> => "Shape(tuple), required",
    }
}

impl Flip {
    fn axes(&self, rank: usize) -> Result<Axes<usize>> {
        self.axis.as_ref().map_or(Ok((0..rank).collect()), |axes| distinct_axes("axis", axes, rank))
    }
}

impl Movement for Flip {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?.rank().map_or(Ok(()), |rank| self.axes(rank).map(drop))
    }

    fn plan(&self, inputs: &[&Shape], _: &[&Shape]) -> Result<Plan> {
        Plan::reading(reversed(inputs[0], &self.axes(inputs[0].rank())?))
    }
}

parameters! {
    struct Turn {
        /// The number of quarter turns, from the first axis towards the second.
        k: i32 = 1,
        /// The two axes; by default the first two.
        axes: Option<Tuple<i64>> = None,
    }
}

impl Turn {
    /// The axes to reverse, and the order that the axes then take.
    fn moves(&self, rank: usize) -> Result<(Axes<usize>, Axes<usize>)> {
        let axes = distinct_axes("axes", self.axes.as_deref().unwrap_or(&[0, 1]), rank)?;
        ensure!(axes.len() == 2, "axes has {} entries, but must have 2", axes.len());
        let (turns, mut order) = (self.k.rem_euclid(4) as usize, (0..rank).collect::<Axes<_>>());
        if turns % 2 == 1 {
            order.swap(axes[0], axes[1]);
        }
        Ok(([&[], &axes[1..], &axes[..], &axes[..1]][turns].into(), order))
    }
}

impl Movement for Turn {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        shapes
            .set_output(0, self.moves(dims.len())?.1.iter().map(|&axis| dims[axis]).collect::<PartialShape>())
    }

    fn plan(&self, inputs: &[&Shape], _: &[&Shape]) -> Result<Plan> {
        let (axes, order) = self.moves(inputs[0].rank())?;
        Plan::reading(reversed(inputs[0], &axes).permuted(&order))
    }
}

parameters! {
    struct BlockSize {
        /// The side of a block of pixels.
        block_size: i32,
    }
}

struct Blocks {
    side: usize,
    to_space: bool,
}

impl Movement for Blocks {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let ([batch, channels, height, width], side) = (shapes.input_dims(0)?, self.side);
        let divided = |dim: Dim, by: usize, what: &str| match dim {
            Some(dim) if !dim.is_multiple_of(by) => {
                bail!("block_size is {side}, so {by} must divide data's {what}, which is {dim}")
            }
            _ => Ok(dim.map(|dim| dim / by)),
        };
        let area = side * side;
        let output = if self.to_space {
            [batch, divided(channels, area, "depth")?, scaled(height, side), scaled(width, side)]
        } else {
            [batch, scaled(channels, area), divided(height, side, "height")?, divided(width, side, "width")?]
        };
        shapes.set_output(0, output)
    }

    fn plan(&self, inputs: &[&Shape], _: &[&Shape]) -> Result<Plan> {
        let ([batch, channels, height, width], side) =
            (std::array::from_fn(|axis| inputs[0][axis]), self.side);
        Plan::reading(if self.to_space {
            View::whole(&[batch, side, side, channels / side / side, height, width])
                .permuted(&[0, 3, 4, 1, 5, 2])
        } else {
            View::whole(&[batch, channels, height / side, side, width / side, side])
                .permuted(&[0, 3, 5, 1, 2, 4])
        })
    }
}
