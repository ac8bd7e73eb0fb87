//! `AdaptiveAvgPooling2D`: averages windows whose sizes follow from the size of the result.

use std::ops::Range;

use super::prelude::*;
use crate::cpu::threads;

/// About how many elements a task reads.
const TASK: usize = 1 << 15;

pub fn definitions() -> Vec<Definition> {
    vec![Definition::new(
        "_contrib_AdaptiveAvgPooling2D",
        "Averages each plane of an NCHW array down, or up, to a given height and width.",
        Average::new,
    )]
}

parameters! {
    struct Parameters {
        /// The height and the width of the result, or one number for both. The default is 1.
        output_size: Tuple<i64> = Tuple::new(),
    }
}

struct Average([usize; 2]);

/// The transpose of [`Average`]: shares each value out over its window.
struct Spread;

impl Average {
    fn new(Parameters { output_size }: Parameters) -> Result<Self> {
        let size = match output_size[..] {
            [] => [1, 1],
            [both] => [both, both],
            [height, width] => [height, width],
            _ => bail!("output_size has {} numbers, but may have at most 2", output_size.len()),
        };
        ensure!(size[0] > 0 && size[1] > 0, "output_size is ({},{}), but must be positive", size[0], size[1]);
        Ok(Self(size.map(|size| size as usize)))
    }
}

impl Operator for Average {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [batch, channels, height, width] = shapes.input_dims(0)?;
        ensure!(height != Some(0) && width != Some(0), "data has empty planes, which have no average");
        shapes.set_output(0, [batch, channels, Some(self.0[0]), Some(self.0[1])])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same()?;
        types.require_float(0)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let (data, [output]) = (call.inputs[0], leading(&mut call.outputs));
            let windows = Windows::new(data.shape, output.shape);
            with_type!(float data.dtype, T => {
                map_planes::<T>(data, output, |plane, means| windows.average(plane, means));
            });
            Ok(())
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let spread = g.custom("_backward_adaptive_pooling", Spread, &[g.head(0)], &[g.spec(g.input(0))])?;
        g.set(0, spread[0])
    }
}

impl Operator for Spread {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let (head, [output]) = (call.inputs[0], leading(&mut call.outputs));
            let windows = Windows::new(output.shape, head.shape);
            with_type!(float head.dtype, T => {
                map_planes::<T>(head, output, |means, plane| windows.spread(means, plane));
            });
            Ok(())
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let shape = g.shape(g.input(0));
        let size = format!("({},{})", shape[2], shape[3]);
        let means = g.apply("_contrib_AdaptiveAvgPooling2D", &[g.head(0)], &[("output_size", &size)])?;
        g.set(0, means)
    }
}

fn map_planes<T: Float>(input: Tensor, output: &mut TensorMut, map: impl Fn(&[T], &mut [T]) + Sync) {
    let [from, to] = [input.shape, output.shape].map(|shape| shape[2] * shape[3]);
    let planes = TASK.div_ceil(from.max(to));
    let groups = input.data::<T>().chunks(planes * from).zip(output.data_mut::<T>().chunks_mut(planes * to));
    threads::for_each_item(groups, |(input, output), _| {
        input.chunks(from).zip(output.chunks_mut(to)).for_each(|(input, output)| map(input, output));
    });
}

struct Windows {
    plane: [usize; 2],
    pooled: [usize; 2],
}

impl Windows {
    fn new(data: &Shape, pooled: &Shape) -> Self {
        Self { plane: [data[2], data[3]], pooled: [pooled[2], pooled[3]] }
    }

    /// The rows and columns behind one element of the result.
    fn at(&self, element: usize) -> [Range<usize>; 2] {
        [(0, element / self.pooled[1]), (1, element % self.pooled[1])].map(|(axis, at)| {
            let (at, length, count) = (at as u128, self.plane[axis] as u128, self.pooled[axis] as u128);
            (at * length / count) as usize..((at + 1) * length).div_ceil(count) as usize
        })
    }

    fn average<T: Float>(&self, plane: &[T], means: &mut [T]) {
        for (element, mean) in means.iter_mut().enumerate() {
            let [rows, columns] = self.at(element);
            let count = (rows.len() * columns.len()) as f64;
            let rows = rows.map(|row| &plane[row * self.plane[1]..][columns.clone()]);
            let total: f64 = rows.map(|row| row.iter().map(|x| x.to_f64()).sum::<f64>()).sum();
            *mean = T::from_f64(total / count);
        }
    }

    fn spread<T: Float>(&self, means: &[T], plane: &mut [T]) {
        plane.fill(T::ZERO);
        for (element, &mean) in means.iter().enumerate() {
            let [rows, columns] = self.at(element);
            let share = mean / T::from_f64((rows.len() * columns.len()) as f64);
            for row in rows {
                plane[row * self.plane[1]..][columns.clone()].iter_mut().for_each(|x| *x += share);
            }
        }
    }
}
