//! MXNet's symbol JSON. Files of every version since 0.7 are read; `upgrade.rs` has the differences.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{Deserializer, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::upgrade::{FileInfo, upgraded_node};
use super::{Entry, Graph, Nested, Node, Symbol};
use crate::error::{Error, Result, quoted};
use crate::files;
use crate::json::Escaped;
use crate::memory::heap::{self, Text};

/// The most bytes that parsing holds for each byte of a node's text.
const PARSING_OVERHEAD: usize = 16;

#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow)]
    nodes: List<FileNode<'a>>,
    heads: List<Reference>,
    #[serde(default)]
    attrs: FileAttributes,
}

#[derive(Default, Deserialize)]
struct FileAttributes {
    mxnet_version: Option<(IgnoredAny, i32)>,
    is_np_shape: Option<(IgnoredAny, i32)>,
}

#[derive(Deserialize)]
struct FileNode<'a> {
    #[serde(borrow)]
    op: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    inputs: List<Reference>,
    // Parameters were once under `param`, and attributes under `attr`.
    #[serde(default, borrow)]
    param: Pairs<'a>,
    #[serde(default, borrow)]
    attr: Pairs<'a>,
    #[serde(default, borrow)]
    attrs: Pairs<'a>,
    #[serde(default, borrow)]
    subgraphs: List<File<'a>>,
    #[serde(default)]
    control_deps: List<IgnoredAny>,
}

/// A node, one of its outputs, and since 0.9 a version, which follows from the rest of the graph.
#[derive(Deserialize)]
struct Reference(usize, usize, #[serde(default)] IgnoredAny);

#[derive(Deserialize)]
struct Word<'a>(#[serde(borrow)] Cow<'a, str>);

/// An array or an object whose length the file controls.
#[derive(Default)]
struct Pairs<'a>(Vec<(Word<'a>, Word<'a>)>);
struct List<T>(Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = List<T>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an array")
            }
            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<List<T>, A::Error> {
                let mut list = Vec::new();
                while let Some(item) = items.next_element()? {
                    heap::push(&mut list, item).map_err(A::Error::custom)?;
                }
                Ok(List(list))
            }
        }
        deserializer.deserialize_seq(Items(PhantomData))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Pairs<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Pairs<'de>;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object of strings")
            }
            fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Pairs<'de>, A::Error> {
                let mut pairs = Vec::new();
                while let Some(pair) = members.next_entry()? {
                    heap::push(&mut pairs, pair).map_err(A::Error::custom)?;
                }
                Ok(Pairs(pairs))
            }
        }
        deserializer.deserialize_map(Members)
    }
}

fn parse(bytes: &[u8]) -> Result<File<'_>> {
    let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    if !text.trim_ascii_start().starts_with(b"{") {
        let Some(kind) = files::recognize(bytes) else {
            let start = text[..text.len().min(20)].escape_ascii();
            bail!("it is not a JSON object: it starts with \"{start}\"")
        };
        bail!("it is {kind}");
    }
    // Lists grow fallibly, but the parser's own buffer, which holds one string or one ignored value, does not.
    heap::require(bytes.len().saturating_mul(PARSING_OVERHEAD).min(2 * bytes.len() + (1 << 20)))?;
    // Whatever follows the object is left unread: some callers pass a buffer that has no terminator.
    File::deserialize(&mut serde_json::Deserializer::from_slice(text)).map_err(|error| {
        match error.to_string() {
            message if message.starts_with("OutOfMemoryError") => heap::exhausted(bytes.len()),
            message if error.is_eof() => Error::bad_file(format!("it is truncated: {message}")),
            message => Error::bad_file(format!("it is not a symbol: {}", quoted(&message))),
        }
    })
}

fn resolve(nodes: &[Arc<Node>], &Reference(node, output, _): &Reference) -> Result<Entry> {
    let Some(node) = nodes.get(node) else {
        bail!("it refers to node {node}, but only {} come before it", nodes.len())
    };
    let count = node.op().map_or(1, |op| op.outputs().total);
    ensure!(output < count, "it refers to output {output} of {}, which has {count}", quoted(&node.name));
    Ok(Entry { node: node.clone(), output })
}

impl Symbol {
    pub fn load(path: &Path, numpy: bool) -> Result<Self> {
        read(&files::read_all(path)?, numpy).map_err(|error| error.in_file().during(files::shown(path)))
    }

    pub fn from_json(bytes: &[u8], numpy: bool) -> Result<Self> {
        read(bytes, numpy).map_err(|error| error.in_file().during("the symbol JSON"))
    }

    pub fn save(&self, path: &Path, numpy: bool) -> Result<()> {
        let json = self.to_json(numpy)?;
        files::save(path, |sink| sink(json.as_bytes()))
    }

    pub fn to_json(&self, numpy: bool) -> Result<String> {
        let (mut text, numpy) = (Text::default(), if numpy { "\"is_np_shape\": [\"int\", 1], " } else { "" });
        self.write_graph(&mut text)?;
        _ = write!(
            text,
            ", \n  \"attrs\": {{{numpy}\"mxnet_version\": [\"int\", {}]}}\n}}",
            crate::MXNET_VERSION
        );
        text.finish()
    }

    /// Leaves the object open.
    fn write_graph(&self, text: &mut Text) -> Result<()> {
        let graph = Graph::new(self)?;
        // How often each variable has been mutated so far. MXNet orders its reads and writes by that.
        let mut versions = heap::filled(0, graph.vertices.len())?;
        let mut reference = |entry: usize, mutates: bool| {
            let vertex = graph.producer(entry);
            versions[vertex] += usize::from(mutates && graph.vertices[vertex].op.is_none());
            format!("[{vertex}, {}, {}]", entry - graph.vertices[vertex].outputs.start, versions[vertex])
        };
        _ = write!(text, "{{\n  \"nodes\": [");
        for (position, vertex) in graph.vertices.iter().enumerate() {
            let name = vertex.op.as_ref().map_or("null", |op| op.name());
            ensure!(
                vertex.op.as_ref().is_none_or(|op| op.definition().is_some()),
                "the symbol can't be saved, because its operator {name} is internal to the library"
            );
            let comma = if position == 0 { "" } else { ", " };
            _ = write!(
                text,
                "{comma}\n    {{\n      \"op\": \"{name}\", \n      \"name\": {}, \n",
                Escaped(&vertex.node.name)
            );
            let settings = vertex.node.settings();
            if settings.attributes.iter().next().is_some() {
                let members = settings.attributes.iter().map(|(key, value)| Member(key, value));
                join(text, "      \"attrs\": {", members, "\n      }, \n");
            }
            let mutates = |input| vertex.op.as_ref().is_some_and(|op| op.is_auxiliary(input));
            let inputs =
                vertex.inputs.iter().enumerate().map(|(input, &entry)| reference(entry, mutates(input)));
            join(text, "      \"inputs\": [", inputs, "]");
            drop(settings);
            let subgraphs = heap::try_collect(vertex.op.iter().flat_map(Nested::of).map(|nested| {
                let mut text = Text::default();
                nested.symbol.write_graph(&mut text)?;
                _ = text.write_str("\n}");
                text.finish()
            }))?;
            if !subgraphs.is_empty() {
                join(text, ", \n      \"subgraphs\": [", subgraphs, "]");
            }
            _ = text.write_str("\n    }");
        }
        join(text, "\n  ], \n  \"arg_nodes\": [", &graph.variables, "], \n");
        let firsts = graph.vertices.iter().map(|vertex| vertex.outputs.start).chain([graph.entry_count()]);
        join(text, "  \"node_row_ptr\": [", firsts, "], \n");
        join(text, "  \"heads\": [", graph.outputs.iter().map(|&entry| reference(entry, false)), "]");
        Ok(())
    }
}

fn read(bytes: &[u8], numpy: bool) -> Result<Symbol> {
    let file = parse(bytes)?;
    let source = FileInfo {
        version: file.attrs.mxnet_version.map_or(800, |(_, version)| version),
        converts_shapes: numpy && file.attrs.is_np_shape.is_none_or(|(_, flag)| flag == 0),
    };
    build(&file, source)
}

/// The parser's limit on nesting bounds the recursion.
fn build(file: &File, source: FileInfo) -> Result<Symbol> {
    let mut nodes: Vec<Arc<Node>> = heap::with_capacity(file.nodes.0.len())?;
    for node in &file.nodes.0 {
        let convert = || {
            if !node.control_deps.0.is_empty() {
                return Err(Error::not_implemented("control dependencies are not implemented"));
            }
            let inputs = heap::try_collect(node.inputs.0.iter().map(|input| resolve(&nodes, input)))?;
            let pairs = [&node.param, &node.attr, &node.attrs].into_iter().flat_map(|pairs| &pairs.0);
            upgraded_node(
                source,
                &node.op,
                &node.name,
                pairs.map(|(key, value)| (&*key.0, &*value.0)),
                inputs,
                node.subgraphs.0.iter().map(|subgraph| build(subgraph, source)),
            )
        };
        let built = convert().map_err(|error| error.during(format_args!("node {}", quoted(&node.name))))?;
        nodes.push(built);
    }
    let heads = heap::try_collect(file.heads.0.iter().map(|head| resolve(&nodes, head)));
    Symbol::new(heads.map_err(|error| error.during("heads"))?)
}

fn join(text: &mut Text, opening: &str, items: impl IntoIterator<Item = impl fmt::Display>, closing: &str) {
    _ = text.write_str(opening);
    for (position, item) in items.into_iter().enumerate() {
        _ = write!(text, "{}{item}", if position == 0 { "" } else { ", " });
    }
    _ = text.write_str(closing);
}

struct Member<'a>(&'a str, &'a str);

impl fmt::Display for Member<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n        {}: {}", Escaped(self.0), Escaped(self.1))
    }
}
