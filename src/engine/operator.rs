//! What an operator with parsed parameters can do.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::call::Call;
use super::sparse::{Operands, Sparse};
use super::{Gradient, MovingAverage, OpKernel, Primitive, Program, Shapes, Subgraph, Types, Use};
use crate::array::sparse::Format;
use crate::array::{Array, Arrays, Tensor};
use crate::cpu::indexed::Selection;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::mode::Mode;
use crate::shape::{Shape, Spec};

/// Hidden outputs follow the visible ones. They hold what the gradient needs, such as a dropout mask.
#[derive(Clone, Copy, Debug)]
pub struct Outputs {
    pub visible: usize,
    pub total: usize,
}

impl Outputs {
    pub fn visible(count: usize) -> Self {
        Self { visible: count, total: count }
    }
}

/// What an operator promises about its writes. It decides how a result reaches an existing array, so that
/// a failed call leaves that array alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// It may fail at any point. It writes to fresh memory, which then replaces the array's.
    Staged,
    /// It fails only before its first write, so it writes to the array itself.
    Direct,
    /// `Direct` on the CPU, and `Staged` on a GPU, where it writes in several launches and any of them can fail.
    InSteps,
    /// As `Direct`, and an input that is the same elements as output 0 is passed in place, not copied.
    /// On the CPU, check [`Tensor::is_in_place`](crate::array::Tensor::is_in_place) and read the output.
    ElementWise,
    /// As `Direct`, and output `i` starts with the elements of input `i * stride`, which is always passed
    /// in place. For optimizers and partial assignment.
    Update { stride: usize },
    /// Output 0 is input 0 with another shape, and no code runs. A graph makes it a view.
    View,
    /// It works on whole arrays, with no lock held, in [`Operator::compose`].
    Composite,
}

pub trait Operator: Any + Send + Sync {
    /// How many inputs it takes, if that isn't simply all that its definition lists.
    fn input_count(&self) -> Option<usize> {
        None
    }

    /// An input's name in a symbol, if it isn't the one that the definition lists at that position, or
    /// `arg0`, `arg1` and so on for a variadic operator.
    fn input_name(&self, _input: usize) -> Option<String> {
        None
    }

    fn outputs(&self) -> Outputs {
        Outputs::visible(1)
    }

    /// An output's name in a symbol, if it isn't `output`, or `output0`, `output1` and so on for several.
    fn output_name(&self, _output: usize) -> Option<String> {
        None
    }

    /// Whether a hidden output is so large that a call which is not recorded should do without it. It then
    /// has no elements.
    fn is_only_for_gradient(&self, _output: usize) -> bool {
        false
    }

    /// Whether a symbol lists the input as an auxiliary state, not as an argument.
    fn is_auxiliary(&self, _input: usize) -> bool {
        false
    }

    /// The `__init__` attribute that a variable gets when it becomes this input.
    fn initializer(&self, _input: usize) -> Option<&'static str> {
        None
    }

    /// Whether the operator changes the input. Such inputs arrive in [`Call::states`], and must be changed
    /// only once nothing can fail any more.
    fn mutates(&self, input: usize, _mode: Mode, _device: Device) -> bool {
        self.is_auxiliary(input)
    }

    fn writes(&self, _mode: Mode) -> Writes {
        Writes::Staged
    }

    /// If it is a [`Writes::Update`] that only replaces some elements of an array of this shape: a run of elements that
    /// it is sure to replace, which may be empty.
    fn assigns(&self, _whole: &Shape) -> Option<Range<usize>> {
        None
    }

    /// If it reads only some rows of one input: that input, and the rows. The inputs are on their own device.
    fn selects(&self, _inputs: &[Tensor]) -> Option<(usize, Result<Selection>)> {
        None
    }

    /// Where an operator without inputs puts its result, if its parameters say.
    fn device(&self) -> Option<Device> {
        None
    }

    /// The format of the first output, if it is the same for inputs of any format.
    fn format(&self) -> Option<Format> {
        None
    }

    /// The formats of the first outputs, where a program's own code decides them from those of the inputs.
    fn declared_formats(&self, _inputs: &[Format]) -> Result<Vec<Format>> {
        Ok(Vec::new())
    }

    /// A copy that keeps state from one run to the next, for an operator that does so in an executor.
    fn stateful(&self) -> Option<Box<dyn Operator>> {
        None
    }

    /// Whether a tape still needs the state of a [`Operator::stateful`] copy.
    fn is_state_in_use(&self) -> bool {
        false
    }

    /// Adds to the shapes of inputs and outputs whatever follows from those that are known, and checks them.
    /// Any of them may be partly or wholly unknown. Once all inputs are known, all outputs must become so.
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.all_same()
    }

    /// Likewise for element types.
    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same()
    }

    /// Whether the shape of an output depends on the values of the inputs. `infer_shapes` then leaves that
    /// part of it unknown.
    fn is_data_dependent(&self) -> bool {
        false
    }

    /// Completes the output shapes of a data-dependent operator, just before it runs. The inputs are on their
    /// own device.
    fn measure(&self, _inputs: &[Tensor], _shapes: &mut Shapes) -> Result<()> {
        Ok(())
    }

    /// About how much scratch [`Operator::cpu`] takes, if that is enough to matter beside its arrays.
    fn scratch_bytes(&self, _inputs: &[&Spec], _outputs: &[Spec]) -> usize {
        0
    }

    /// About how many multiplications it does, if that is many for each element of its arrays. The output is the first.
    fn multiplications(&self, _inputs: &[&Spec], _output: &Spec) -> f64 {
        0.0
    }

    /// Whether the tape may run it again for a value that it has given up. It must then give the same bits for the same
    /// inputs and random streams, and never call the program.
    fn is_repeatable(&self, mode: Mode) -> bool {
        self.writes(mode) != Writes::Composite
    }

    /// Whether it and its gradient [meet](crate::array::pending::meet) the same call on other devices.
    fn is_collective(&self, _mode: Mode) -> bool {
        false
    }

    /// Whether its results are the same for any values of this input, such as a state that it only updates.
    fn ignores(&self, _input: usize, _mode: Mode) -> bool {
        self.reads_only_shapes()
    }

    /// Whether its results are the same for any values of its inputs.
    fn reads_only_shapes(&self) -> bool {
        false
    }

    /// What it is to the compiler, if that may fuse it, fold it or change its layout.
    fn primitive(&self, used: Use) -> Option<Primitive> {
        if self.reads_only_shapes() {
            return Some(Primitive::Constant);
        }
        let is_identity = used.inputs == [used.output];
        (self.writes(used.mode) == Writes::View).then_some(if is_identity {
            Primitive::ElementWise
        } else {
            Primitive::Copy
        })
    }

    /// The steps of an operator that is written as others, for the compiler to put in its place.
    fn expansion(&self, _inputs: &[Spec], _outputs: &[Spec]) -> Option<Result<Program>> {
        None
    }

    /// Whether its parameters allow what [`Definition::quantizable`](super::Definition::quantizable) says.
    fn can_be_quantized(&self) -> bool {
        true
    }

    fn subgraphs(&self) -> &[Arc<dyn Subgraph>] {
        &[]
    }

    /// How many it needs. A call that composes it passes them before its inputs.
    fn subgraph_count(&self) -> usize {
        self.subgraphs().len()
    }

    /// The operator once it has them.
    fn with_subgraphs(&self, _subgraphs: Vec<Arc<dyn Subgraph>>) -> Result<Box<dyn Operator>> {
        bail!("it has its subgraph already")
    }

    /// Its form for inputs of these formats. Without one, it gets dense copies and gives dense results.
    fn sparse(&self, _inputs: Operands) -> Option<Sparse<'_>> {
        None
    }

    /// Whether the gradient that it gives to an input has few rows, given the formats of all inputs.
    fn has_sparse_gradient(&self, _input: usize, _formats: &[Format]) -> bool {
        false
    }

    /// Writes every element of every output. Shapes and types have passed inference, but may be empty.
    /// An error marked [`deferred`](Error::deferred) is raised when an output is read.
    fn cpu(&self, _call: &mut Call) -> Result<()> {
        Err(Error::internal("the operator has no CPU code"))
    }

    /// Likewise on a GPU. Without a kernel, the operator runs on copies in host memory.
    fn gpu(&self, call: &mut Call) -> Result<()> {
        call.on_host(|call| self.cpu(call))
    }

    /// Whether [`Operator::compose`] takes its inputs in any format, and chooses those of its results.
    fn chooses_formats(&self) -> bool {
        false
    }

    /// The results of a [`Writes::Composite`] operator, which may be views of its inputs.
    fn compose(&self, _kernel: &OpKernel, _inputs: &[Array], _device: Device) -> Result<Arrays> {
        Err(Error::internal("the operator is not composite"))
    }

    /// The auxiliary states that a backward pass updates, if it comes to the call that has given these outputs.
    fn moving_averages(
        &self,
        _inputs: &[Array],
        _outputs: &[Array],
        _mode: Mode,
    ) -> Result<Vec<MovingAverage>> {
        Ok(Vec::new())
    }

    /// Emits the operators that turn the gradients of the outputs into those of the inputs.
    fn gradient(&self, _g: &mut Gradient) -> Result<()> {
        Err(Error::not_implemented("it has no gradient"))
    }
}
