//! Runs a factorisation on each matrix of a batch, spread over the threads.

use factorize::{Failure, Method, Outcome};
use smallvec::SmallVec;

use super::layout;
use crate::cpu::{threads, triangular};
use crate::engine::elementwise::Elements;
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::sync::Lock;

/// About the multiplications in a task.
const TASK: usize = 1 << 14;

/// Gets one matrix's part of each input and output, and a workspace.
pub type Work<'a> = &'a (dyn Fn(&[&[f64]], &mut [&mut [f64]], &mut [u8]) -> Outcome + Sync);

type Parts<T> = SmallVec<[T; 3]>;

pub struct Batch {
    count: usize,
    pub rows: usize,
    pub columns: usize,
    /// The numbers that come before the workspace, for [`own_room`] to take.
    pub room: usize,
    workspace: usize,
}

impl Batch {
    pub fn new([count, rows, columns]: [usize; 3], method: Option<Method>) -> Self {
        let workspace = method.filter(|_| count > 0).map_or(0, |method| method.workspace(rows, columns));
        Self { count, rows, columns, room: 0, workspace }
    }

    /// The matrices of a call's first input.
    pub fn of(call: &Call, method: Option<Method>) -> Self {
        Self::new(layout(call.inputs[0].shape), method)
    }

    pub fn with_room(self, room: usize) -> Self {
        Self { room, ..self }
    }

    /// With the room to solve for this many unknowns in all.
    pub fn solving_for(self, unknowns: usize, any_column_major: bool) -> Self {
        let room = triangular::room::<f64>(
            self.rows,
            unknowns.checked_div(self.count * self.rows).unwrap_or(0),
            any_column_major,
        );
        self.with_room(room)
    }

    /// Divides each tensor of the call evenly among the matrices. A failure is deferred.
    pub fn run(&self, call: &mut Call, work: Work) -> Result<()> {
        call.in_float64(|call| {
            let inputs: Parts<_> = call.inputs.iter().map(|input| input.data()).collect();
            self.run_on(&inputs, call.outputs.iter_mut().map(TensorMut::data_mut).collect(), work)
        })
    }

    pub fn run_on(&self, inputs: &[&[f64]], mut outputs: Parts<&mut [f64]>, work: Work) -> Result<()> {
        if outputs.iter().all(|output| output.is_empty()) {
            return Ok(());
        }
        let lens: Parts<_> = outputs.iter().map(|output| output.len() / self.count).collect();
        let side = self.rows.max(self.columns).max(lens[0] / self.rows.min(self.columns).max(1));
        let group = (TASK / side.saturating_mul(self.rows * self.columns).max(1)).max(1);
        let tasks = self.count.div_ceil(group);
        let workers = tasks.min(threads::count());
        let bytes = self.room.saturating_mul(size_of::<f64>()).saturating_add(self.workspace);
        let workspaces = heap::try_collect((0..workers).map(|_| Scratch::<u8>::new(bytes)))?;
        let (workspaces, first_failure) = (Lock::new(workspaces), Lock::new(None::<(usize, Failure)>));

        let groups = (0..tasks).map(|task| {
            let matrices = task * group..self.count.min((task + 1) * group);
            let outputs = split_off(&mut outputs, &lens, matrices.len());
            (matrices, outputs)
        });
        threads::for_each_item(groups, |(matrices, mut outputs), _| {
            let mut workspace = workspaces.lock().pop().expect("each task that runs has a workspace");
            for at in matrices {
                let part =
                    |input: &&[f64]| at * (input.len() / self.count)..(at + 1) * (input.len() / self.count);
                let inputs: Parts<_> = inputs.iter().map(|input| &input[part(input)]).collect();
                let mut outputs = split_off(&mut outputs, &lens, 1);
                if let Err(failure) = work(&inputs, &mut outputs, &mut workspace) {
                    let mut first = first_failure.lock();
                    *first = first.filter(|first| first.0 < at).or(Some((at, failure)));
                    break;
                }
            }
            workspaces.lock().push(workspace);
        });
        let text = match *first_failure.lock() {
            None => return Ok(()),
            Some((_, failure)) if self.count == 1 => format!("the input matrix {failure}"),
            Some((at, failure)) => format!("matrix {at} of the input {failure}"),
        };
        Err(Error::invalid(text).deferred())
    }
}

/// Takes the parts of the next `count` matrices.
fn split_off<'a>(outputs: &mut [&'a mut [f64]], lens: &[usize], count: usize) -> Parts<&'a mut [f64]> {
    let parts = outputs.iter_mut().zip(lens).map(|(output, len)| output.split_off_mut(..len * count));
    parts.flatten().collect()
}

/// Takes `len` of the numbers that [`Batch::with_room`] made room for.
pub fn own_room<'a>(workspace: &mut &'a mut [u8], len: usize) -> &'a mut [f64] {
    bytemuck::cast_slice_mut(workspace.split_off_mut(..len * size_of::<f64>()).expect("there is room"))
}

/// The elements in float64, with the axes in another order.
pub fn permuted(tensor: Tensor, order: &[usize]) -> Result<Scratch<f64>> {
    let (mut result, strides) = (Scratch::<f64>::new(tensor.size())?, tensor.shape.strides());
    let elements = Elements::from(tensor);
    if order.is_sorted() {
        elements.load(0, &mut result);
        return Ok(result);
    }
    threads::for_each_chunk(&mut result, TASK, |task, values| {
        for (value, at) in values.iter_mut().zip(task * TASK..) {
            let step = |(rest, from): (usize, usize), &axis: &usize| {
                (rest / tensor.shape[axis], from + rest % tensor.shape[axis] * strides[axis])
            };
            *value = elements.get(order.iter().rev().fold((at, 0), step).1);
        }
    });
    Ok(result)
}

/// The order that puts `last` at the end of `rank` axes.
pub fn moved_to_end(last: impl IntoIterator<Item = i64>, rank: usize) -> Result<Axes<usize>> {
    let (mut order, mut unmoved): (Axes<usize>, _) = ((0..rank).collect(), rank);
    for axis in last {
        let axis = resolve_axis(axis, rank)?;
        let Some(at) = order[..unmoved].iter().position(|&other| other == axis) else {
            bail!("axis {axis} is given twice")
        };
        order[at..].rotate_left(1);
        unmoved -= 1;
    }
    Ok(order)
}
