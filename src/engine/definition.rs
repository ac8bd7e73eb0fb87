//! An operator's entry in the registry, and an instance of it with parsed parameters.

use std::any::Any;
use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Operator, Quantizable, Subgraph, registry};
use crate::error::{Error, Result};
use crate::memory::heap;
use crate::parameters::{Argument, Pairs, Parameters};

/// The most inputs or outputs that an operator may have.
const MAX_ARRAYS: usize = 1 << 20;

type Build = Box<dyn Fn(Pairs) -> Result<Box<dyn Operator>> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Derivative {
    /// [`Operator::gradient`] gives it.
    Defined,
    /// The outputs are constants as far as differentiation goes.
    Zero,
    /// A gradient that reaches the operator is an error.
    Undefined,
}

/// Builds an operator from its name and parameters, if they are of another form than the usual.
type Alternative = fn(&str, Pairs) -> Option<Result<Box<dyn Operator>>>;

pub struct Definition {
    pub name: &'static str,
    pub aliases: Vec<&'static str>,
    pub summary: &'static str,
    /// The parameter that holds the number of inputs, which the library fills in, or the empty string.
    pub count_key: &'static str,
    pub derivative: Derivative,
    pub has_gpu_kernel: bool,
    /// Whether it depends on more than its parameters, so that no instance may serve two calls.
    pub is_foreign: bool,
    /// What a monitor is told that its only input is called, or the stem for a list of inputs.
    monitored_as: Option<&'static str>,
    /// In files from before a version, a parameter with this value means that it is absent.
    pub old_default: Option<(i32, &'static str, &'static str)>,
    /// Whether a node may have a subgraph that only repeats its parameters. It is kept, since 1.9.1 needs it.
    has_spare_subgraph: bool,
    pub quantizable: Option<Quantizable>,
    inputs: Vec<Argument>,
    parameters: Box<dyn Fn() -> Vec<Argument> + Send + Sync>,
    /// How many of the parameters come before the inputs in the list of arguments.
    inputs_at: usize,
    /// How many of the inputs come after all the parameters instead.
    trailing_inputs: usize,
    build: Option<Build>,
}

impl Definition {
    /// An operator with the one input `data`. `build` checks the parameters; for a struct of parameters that
    /// is itself the operator and needs no check, pass `Ok::<TheStruct, _>`.
    pub fn new<P: Parameters + 'static, O: Operator>(
        name: &'static str,
        summary: &'static str,
        build: impl Fn(P) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        let build: Build = Box::new(move |pairs| Ok(Box::new(build(P::parse(pairs)?)?)));
        Self::built(name, summary, P::describe, build)
    }

    /// Likewise, for a name whose parameters decide which operator it is.
    pub fn choosing<P: Parameters + 'static>(
        name: &'static str,
        summary: &'static str,
        build: impl Fn(P) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Self {
        Self::built(name, summary, P::describe, Box::new(move |pairs| build(P::parse(pairs)?)))
    }

    pub fn built(
        name: &'static str,
        summary: &'static str,
        describe: fn() -> Vec<Argument>,
        build: Build,
    ) -> Self {
        let (parameters, derivative) = (Box::new(describe), Derivative::Defined);
        Self { summary, parameters, derivative, build: Some(build), ..Self::unbuilt(name, Vec::new()) }
            .inputs(&["data"])
    }

    /// Another name for the code and parameters of `original`, of which `fixed` overrides some.
    pub fn like(
        name: &'static str,
        summary: &'static str,
        original: &'static str,
        fixed: Pairs<'static>,
    ) -> Self {
        let build = move |pairs: Pairs| {
            let build =
                registry::find(original)?.build.as_ref().ok_or_else(|| Error::internal("it has no code"))?;
            build(&heap::collect(pairs.iter().chain(fixed).copied())?)
        };
        Self::built(name, summary, Vec::new, Box::new(build)).listing_as(original)
    }

    /// Lists the parameters of another operator.
    pub fn listing_as(self, original: &'static str) -> Self {
        let describe =
            move || registry::find(original).map_or(Vec::new(), |original| (original.parameters)());
        Self { parameters: Box::new(describe), ..self }
    }

    /// An operator that frontends must find, and that refuses to run.
    pub fn unbuilt(name: &'static str, arguments: Vec<Argument>) -> Self {
        Self {
            name,
            aliases: Vec::new(),
            summary: "Not implemented in mxkeel.",
            count_key: "",
            derivative: Derivative::Undefined,
            has_gpu_kernel: false,
            is_foreign: false,
            monitored_as: None,
            old_default: None,
            has_spare_subgraph: false,
            quantizable: None,
            inputs: Vec::new(),
            parameters: Box::new(move || arguments.clone()),
            inputs_at: 0,
            trailing_inputs: 0,
            build: None,
        }
    }

    /// Lets `other` build another operator, given the name, from parameters that this one refuses.
    pub fn or_else(self, other: Alternative) -> Self {
        let name = self.name;
        let build = self.build.map(|build| -> Build {
            Box::new(move |pairs| build(pairs).or_else(|error| other(name, pairs).unwrap_or(Err(error))))
        });
        Self { build, ..self }
    }

    pub fn aliases(self, aliases: &[&'static str]) -> Self {
        Self { aliases: aliases.to_vec(), ..self }
    }

    pub fn inputs(self, names: &[&'static str]) -> Self {
        let input = |&name| Argument { name, kind: "NDArray-or-Symbol".into(), description: "" };
        Self { inputs: names.iter().map(input).collect(), ..self }
    }

    /// Takes a list of inputs, whose length the parameter `count_key` holds unless that is empty.
    /// [`Operator::input_count`] must give the length.
    pub fn variadic(self, name: &'static str, count_key: &'static str) -> Self {
        Self { count_key, ..self }.inputs(&[name]).input_kind("NDArray-or-Symbol[]")
    }

    /// Lists subgraphs before the list of inputs.
    pub fn subgraphs(mut self, names: &[&'static str]) -> Self {
        let subgraph = |&name| Argument { name, kind: "Symbol".into(), description: "" };
        self.inputs.splice(..0, names.iter().map(subgraph));
        self
    }

    /// Sets the type string of the inputs, where 1.9.1's is not the usual one.
    pub fn input_kind(mut self, kind: &str) -> Self {
        self.inputs.iter_mut().for_each(|input| input.kind = kind.into());
        self
    }

    /// Lists the inputs after this many parameters, where 1.9.1 doesn't list them first.
    pub fn inputs_after(self, parameters: usize) -> Self {
        Self { inputs_at: parameters, ..self }
    }

    /// Lists this many of the last inputs after the parameters, as 1.9.1 does for some operators.
    pub fn trailing_inputs(self, count: usize) -> Self {
        Self { trailing_inputs: count, ..self }
    }

    /// Lists these names and type strings in place of the parameters, where 1.9.1 lists others than it parses.
    pub fn listing(self, listed: &'static [(&'static str, &'static str)]) -> Self {
        let argument = |&(name, kind): &(_, &str)| Argument { name, kind: kind.into(), description: "" };
        Self { parameters: Box::new(move || listed.iter().map(argument).collect()), ..self }
    }

    /// Lists a parameter with another type string, or not at all, for an operator that shares another's parameters.
    pub fn relisting(self, name: &'static str, kind: Option<&'static str>) -> Self {
        let all = self.parameters;
        let relisted = move |own: Argument| match own.name == name {
            true => kind.map(|kind| Argument { kind: kind.into(), ..own }),
            false => Some(own),
        };
        Self { parameters: Box::new(move || all().into_iter().filter_map(relisted).collect()), ..self }
    }

    pub fn zero_gradient(self) -> Self {
        Self { derivative: Derivative::Zero, ..self }
    }

    pub fn no_gradient(self) -> Self {
        Self { derivative: Derivative::Undefined, ..self }
    }

    /// Says that the operator runs on a GPU without a round trip through the host.
    pub fn gpu_kernel(self) -> Self {
        Self { has_gpu_kernel: true, ..self }
    }

    pub fn quantizable(self, role: Quantizable) -> Self {
        Self { quantizable: Some(role), ..self }
    }

    /// Names the parameter that holds the number of inputs, for an operator that lists none.
    pub fn counted_by(self, count_key: &'static str) -> Self {
        Self { count_key, ..self }
    }

    pub fn spare_subgraph(self) -> Self {
        Self { has_spare_subgraph: true, ..self }
    }

    pub fn foreign(self) -> Self {
        Self { is_foreign: true, ..self }
    }

    pub fn monitored_as(self, name: &'static str) -> Self {
        Self { monitored_as: Some(name), ..self }
    }

    pub fn old_default(self, before_version: i32, key: &'static str, value: &'static str) -> Self {
        Self { old_default: Some((before_version, key, value)), ..self }
    }

    pub fn is_built(&self) -> bool {
        self.build.is_some()
    }

    pub fn is_variadic(&self) -> bool {
        self.inputs.last().is_some_and(|input| input.kind.ends_with("[]"))
    }

    /// Inputs and parameters, in the order in which frontends list them.
    pub fn arguments(&self) -> Vec<Argument> {
        let mut arguments = (self.parameters)();
        let at = self.inputs_at.min(arguments.len());
        let (leading, trailing) = self.inputs.split_at(self.inputs.len() - self.trailing_inputs);
        arguments.splice(at..at, leading.iter().cloned());
        arguments.extend_from_slice(trailing);
        arguments
    }

    /// Parses the parameters. `input_count` fills in the count of a variadic operator if they lack it.
    pub fn instantiate(&'static self, pairs: Pairs, input_count: Option<usize>) -> Result<Op> {
        let Some(build) = &self.build else {
            return Err(Error::not_implemented(format!(
                "operator {} is not implemented in mxkeel",
                self.name
            )));
        };
        if !self.count_key.is_empty()
            && let Some(count) = input_count
            && !pairs.iter().any(|pair| pair.0 == self.count_key)
        {
            let count = count.to_string();
            let pairs: SmallVec<[_; 8]> =
                heap::collect_small(pairs.iter().copied().chain([(self.count_key, count.as_str())]))?;
            return self.instantiate(&pairs, None);
        }
        let operator = build(pairs).map_err(|error| error.during(self.name))?;
        let most = operator.input_count().unwrap_or(0).max(operator.outputs().total);
        ensure!(
            most <= MAX_ARRAYS,
            "{}: {most} inputs or outputs are more than the limit of {MAX_ARRAYS}",
            self.name
        );
        let mut text = String::new();
        let length = pairs.iter().map(|(key, value)| key.len() + value.len() + 2).sum();
        heap::attempt(length, || text.try_reserve_exact(length))?;
        text.extend(pairs.iter().flat_map(|&(key, value)| [key, "\0", value, "\0"]));
        Ok(Op(Arc::new(Instance {
            name: self.name,
            definition: Some(self),
            pairs: text,
            operator,
            spare_subgraph: None,
        })))
    }
}

/// An operator with its parameters. Clones share it.
#[derive(Clone)]
pub struct Op(Arc<Instance>);

struct Instance {
    name: &'static str,
    definition: Option<&'static Definition>,
    /// The keys and values that it was parsed from, each followed by a zero byte.
    pairs: String,
    operator: Box<dyn Operator>,
    spare_subgraph: Option<Arc<dyn Subgraph>>,
}

impl Op {
    /// An operator that only the library makes, such as a fused gradient.
    pub fn unregistered(name: &'static str, operator: impl Operator) -> Self {
        Self::boxed(name, Box::new(operator))
    }

    /// A registered operator: `Op::named("sum", &[("axis", &axis), ("keepdims", &true)], 1)`.
    pub fn named(name: &str, parameters: &[(&str, &dyn Display)], input_count: usize) -> Result<Self> {
        let texts: Vec<String> = parameters.iter().map(|(_, value)| value.to_string()).collect();
        let pairs: Vec<(&str, &str)> =
            parameters.iter().zip(&texts).map(|(pair, text)| (pair.0, &**text)).collect();
        registry::find(name)?.instantiate(&pairs, Some(input_count))
    }

    fn boxed(name: &'static str, operator: Box<dyn Operator>) -> Self {
        Self(Arc::new(Instance {
            name,
            definition: None,
            pairs: String::new(),
            operator,
            spare_subgraph: None,
        }))
    }

    /// The operator as one executor or predictor runs it, with a state that lasts from run to run.
    pub fn with_own_state(&self) -> Self {
        self.stateful().map_or_else(|| self.clone(), |operator| self.replaced(operator))
    }

    /// Another operator under the same name and parameters.
    pub fn replaced(&self, operator: Box<dyn Operator>) -> Self {
        let Instance { name, definition, pairs, .. } = &*self.0;
        Self(Arc::new(Instance {
            name,
            definition: *definition,
            pairs: pairs.clone(),
            operator,
            spare_subgraph: None,
        }))
    }

    pub fn subgraphs(&self) -> &[Arc<dyn Subgraph>] {
        self.0.spare_subgraph.as_ref().map_or_else(|| self.0.operator.subgraphs(), std::slice::from_ref)
    }

    pub fn attach(self, mut subgraphs: Vec<Arc<dyn Subgraph>>) -> Result<Self> {
        let (name, wanted, given) = (self.name(), self.subgraph_count(), subgraphs.len());
        if let Some(definition) =
            self.0.definition.filter(|definition| definition.has_spare_subgraph && given == 1)
        {
            let mut copy = definition.instantiate(&heap::collect(self.pairs())?, None)?;
            Arc::get_mut(&mut copy.0).expect("it is new").spare_subgraph = subgraphs.pop();
            return Ok(copy);
        }
        ensure!(given == wanted, "{name} takes {wanted} subgraphs, but has {given}");
        if wanted == 0 {
            return Ok(self);
        }
        Ok(self.replaced(self.with_subgraphs(subgraphs).map_err(|error| error.during(name))?))
    }

    pub fn name(&self) -> &'static str {
        self.0.name
    }

    pub fn definition(&self) -> Option<&'static Definition> {
        self.0.definition
    }

    pub fn downcast<O: Operator>(&self) -> Option<&O> {
        (&*self.0.operator as &dyn Any).downcast_ref()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.0.pairs.split_terminator('\0');
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub fn derivative(&self) -> Derivative {
        self.0.definition.map_or(Derivative::Defined, |definition| definition.derivative)
    }

    /// How many inputs it takes.
    pub fn arity(&self) -> usize {
        self.input_count().or(self.0.definition.map(|definition| definition.inputs.len())).unwrap_or(0)
    }

    /// What a monitor is told that an input is called, after the name of its node. Programs match it against patterns.
    pub fn monitored_name(&self, input: usize) -> String {
        let name = self.name_of_input(input);
        let Some(definition) = self.0.definition else { return name };
        match (definition.monitored_as, definition.is_variadic()) {
            (Some(stem), true) => format!("{stem}{input}"),
            (Some(own), false) => own.into(),
            (None, false) if name == "data" && definition.inputs.len() == 1 => "input0".into(),
            (None, _) => name,
        }
    }

    pub fn name_of_input(&self, input: usize) -> String {
        let definition = self.0.definition.filter(|definition| !definition.is_variadic());
        let listed = || Some(definition?.inputs.get(input)?.name.to_owned());
        self.input_name(input).or_else(listed).unwrap_or_else(|| format!("arg{input}"))
    }

    pub fn name_of_output(&self, output: usize) -> String {
        let usual = || if self.outputs().total == 1 { "output".into() } else { format!("output{output}") };
        self.output_name(output).unwrap_or_else(usual)
    }
}

impl Deref for Op {
    type Target = dyn Operator;
    fn deref(&self) -> &dyn Operator {
        &*self.0.operator
    }
}
