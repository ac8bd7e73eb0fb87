//! Choosing the devices and the arrays that an executor is bound to.

use std::collections::BTreeMap;

use super::{Binding, Executor};
use crate::array::Array;
use crate::array::sparse::Format;
use crate::autograd::Request;
use crate::device::Device;
use crate::dtype::DType;
use crate::error::{Result, quoted};
use crate::graph::{Graph, Inputs, Symbol, Vertex};
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::{PartialShape, Spec};

/// Where nodes run: by their `ctx_group` attribute, or else on the default device.
pub struct Placement<'a> {
    pub default: Device,
    pub groups: Vec<(&'a str, Device)>,
}

impl Placement<'_> {
    /// One for each vertex. A variable without a group goes where its first reader runs.
    pub(super) fn devices(&self, graph: &Graph) -> Result<Vec<Device>> {
        crate::memory::pool(self.default)?;
        let mut devices = heap::collect(graph.vertices.iter().map(|vertex| {
            let settings = vertex.node.settings();
            let group = settings.attributes.get("__ctx_group__")?;
            self.groups.iter().find(|(name, _)| *name == group).map(|&(_, device)| device)
        }))?;
        for (position, vertex) in graph.vertices.iter().enumerate().filter(|(_, vertex)| vertex.op.is_some())
        {
            let device = *devices[position].get_or_insert(self.default);
            vertex.inputs.iter().for_each(|&entry| _ = devices[graph.producer(entry)].get_or_insert(device));
        }
        heap::collect(devices.into_iter().map(|device| device.unwrap_or(self.default)))
    }
}

/// What a new executor may use in place of its own memory.
pub struct Sharing<'a> {
    /// The two take their memory in turns. If there are `buffers`, it also gives its auxiliary states, and the
    /// arguments in `parameters` with their dense gradients.
    pub executor: Option<&'a Executor>,
    pub parameters: &'a [&'a str],
    /// Memory for the other arguments, by name. An array that is missing or doesn't fit is replaced.
    pub buffers: Option<&'a mut BTreeMap<String, Array>>,
}

impl Sharing<'_> {
    fn buffer(&mut self, key: String, spec: &Spec, format: Format, device: Device) -> Result<Array> {
        let Some(buffers) = self.buffers.as_mut().filter(|_| format != Format::Csr) else {
            return Array::zeros(spec.clone(), format, device);
        };
        let is_alike = |old: &&Array| {
            (old.format(), old.dtype()) == (format, spec.dtype) && old.device().shares_memory_with(device)
        };
        match buffers.get(&key).filter(is_alike) {
            Some(old) if old.spec() == spec => Ok(old.clone()),
            Some(old) if !old.is_sparse() && old.shape().size() >= spec.shape.size() => {
                old.reshaped(spec.shape.clone())
            }
            _ => {
                let new = Array::zeros(spec.clone(), format, device)?;
                buffers.insert(key, new.clone());
                Ok(new)
            }
        }
    }
}

impl Executor {
    /// Binds to arrays of zeros. `shapes`, `types` and `formats` are for each variable, and `requests` for each argument.
    pub fn allocate(
        (symbol, graph): (Symbol, Graph),
        placement: &Placement,
        shapes: Vec<PartialShape>,
        types: Vec<Option<DType>>,
        formats: Vec<Option<Format>>,
        requests: Vec<Request>,
        mut sharing: Sharing,
    ) -> Result<Self> {
        let (specs, devices) =
            (graph.specs(shapes, types, Mode::current().numpy)?, placement.devices(&graph)?);
        let formats = graph.formats(&specs, formats.into_iter())?;
        let parameters = heap::collect_map(sharing.parameters.iter().map(|&name| (name, ())))?;
        let is_parameter =
            |vertex: &Vertex| vertex.is_auxiliary || parameters.contains_key(vertex.node.name.as_str());
        let donor = sharing.executor.filter(|_| sharing.buffers.is_some());
        let donated = heap::collect_map(donor.into_iter().flat_map(|donor| {
            donor.graph.inputs(Inputs::All).map(|(_, vertex)| vertex.node.name.as_str()).zip(&donor.bindings)
        }))?;
        let mut requests = requests.into_iter();
        let bindings = heap::try_collect(graph.variables.iter().map(|&position| {
            let vertex = &graph.vertices[position];
            let (name, spec, device) = (&vertex.node.name, &specs[vertex.outputs.start], devices[position]);
            let request = (!vertex.is_auxiliary)
                .then(|| requests.next())
                .flatten()
                .filter(|&request| request != Request::Null);
            let mut bind = || {
                let zeros = |format| Array::zeros(spec.clone(), format, device);
                let [format, gradient_format] =
                    [&formats.values, &formats.gradients].map(|all| all[vertex.outputs.start]);
                let is_dense = gradient_format == Format::Dense;
                let (value, gradient) = if is_parameter(vertex) {
                    let given = donated.get(name.as_str());
                    let value = given.map_or_else(|| zeros(format), |given| Ok(given.value.clone()))?;
                    ensure!(
                        value.spec() == spec,
                        "it is {spec}, but {} in the shared executor",
                        value.spec()
                    );
                    let gradient =
                        given.and_then(|given| given.gradient.clone()).map(|(gradient, _)| gradient);
                    let gradient = gradient.filter(|gradient| is_dense && !gradient.is_sparse());
                    (value, request.map(|_| gradient.map_or_else(|| zeros(gradient_format), Ok)))
                } else {
                    let value = sharing.buffer(heap::string(name)?, spec, format, device)?;
                    let key = heap::format(format_args!("grad of {name}"))?;
                    let gradient = |_| match is_dense {
                        true => sharing.buffer(key, spec, gradient_format, device),
                        false => zeros(gradient_format),
                    };
                    (value, request.map(gradient))
                };
                Ok(Binding { value, gradient: gradient.transpose()?.zip(request) })
            };
            bind().map_err(|error| vertex.add_context(error))
        }))?;
        Self::bind(symbol, graph, placement, bindings, sharing.executor)
    }

    /// An executor for other input shapes, whose arrays and outputs are views of this one's unless they must grow.
    pub fn reshaped<'a>(
        &self,
        placement: &Placement,
        shapes: impl IntoIterator<Item = (&'a str, PartialShape)>,
        allow_other_changes: bool,
        allow_growth: bool,
    ) -> Result<Self> {
        let graph = Graph::new(&self.symbol)?;
        // Frontends describe all of a batch, of which the symbol may use a part.
        let shapes = heap::collect_map(shapes)?;
        let given = heap::collect(graph.input_names(Inputs::All)?.into_iter().map(|name| shapes.get(name)))?;
        let types = self.bindings.iter().map(|binding| Some(binding.value.dtype()));
        let specs = graph.specs(
            given.iter().map(|shape| shape.cloned().unwrap_or_default()),
            types,
            Mode::current().numpy,
        )?;
        let bindings = heap::try_collect(graph.inputs(Inputs::All).map(|(position, vertex)| {
            let (Binding { value, gradient }, spec) =
                (&self.bindings[position], &specs[vertex.outputs.start]);
            let (name, old, new) = (quoted(&vertex.node.name), value.shape(), &spec.shape);
            ensure!(
                allow_other_changes || given[position].is_some() || old == new,
                "the shape of {name} would change from {old} to {new}, so it could not be shared; \
                 check the network, or pass partial_shaping=True"
            );
            let grows = new.size() > old.size();
            ensure!(
                allow_growth || !grows,
                "{name} would grow from {old} to {new}; pass allow_up_sizing=True to allocate it anew"
            );
            let resize = |array: &Array| {
                if old == new {
                    Ok(array.clone())
                } else if grows || array.is_sparse() {
                    Array::zeros(Spec::new(new.clone(), array.dtype()), array.format(), array.device())
                } else {
                    array.reshaped(new.clone())
                }
            };
            let gradient = gradient
                .as_ref()
                .map(|(gradient, request)| resize(gradient).map(|gradient| (gradient, *request)));
            Ok(Binding { value: resize(value)?, gradient: gradient.transpose()? })
        }))?;
        let executor = Self::bind(self.symbol.clone(), graph, placement, bindings, Some(self))?;
        executor.outputs().share(self.outputs())?;
        Ok(executor)
    }
}
