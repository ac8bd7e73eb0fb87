//! The text form of the typed graph.

use std::fmt;
use std::io::Write;

use super::ir::{Ir, Layout};
use crate::error::Result;
use crate::memory::heap;
use crate::sys::signals::with_write_signals_blocked;

/// With `MXKEEL_PRINT_GRAPH=1`, writes the graph to standard error.
pub fn trace(ir: &Ir, pass: &str) -> Result<()> {
    if std::env::var_os("MXKEEL_PRINT_GRAPH").is_some_and(|value| value == "1") {
        let text = heap::format(format_args!("after {pass}:\n{ir}"))?;
        _ = with_write_signals_blocked(|| std::io::stderr().write_all(text.as_bytes()));
    }
    Ok(())
}

impl Ir<'_> {
    fn name(&self, vertex: usize) -> &str {
        &self.graph.vertices[vertex].node.name
    }

    /// A variable goes by its name, and any other value by its number.
    fn write_values(&self, f: &mut fmt::Formatter, values: impl Iterator<Item = usize>) -> fmt::Result {
        for (position, value) in values.enumerate() {
            f.write_str(if position == 0 { "" } else { ", " })?;
            match self.producer(value) {
                Some(_) => write!(f, "%{value}")?,
                None => f.write_str(self.name(self.graph.producer(value)))?,
            }
        }
        Ok(())
    }
}

/// A line for each node, as in `%9 = Convolution(data, weight): float32 (1,8,8,16) channels last  # conv + relu`.
impl fmt::Display for Ir<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (_, node) in self.live_nodes().filter(|(_, node)| !node.outputs.is_empty()) {
            self.write_values(f, node.outputs.clone())?;
            write!(f, " = {}(", node.op.name())?;
            self.write_values(f, node.inputs.iter().copied())?;
            let first = &self.values[node.outputs.start];
            let layout = if first.layout == Layout::ChannelsLast { " channels last" } else { "" };
            write!(f, "): {} {}{layout}  # ", first.spec.dtype, first.spec.shape)?;
            node.absorbed.iter().try_for_each(|&vertex| write!(f, "{} + ", self.name(vertex)))?;
            writeln!(f, "{}", self.name(node.site.vertex))?;
        }
        f.write_str("return ")?;
        self.write_values(f, self.results.iter().copied())?;
        writeln!(f)
    }
}
