//! The totals of events by category and name, in the layouts of 1.9.1's table and JSON.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::trace::{Event, Mark, MemoryName};
use crate::error::Result;
use crate::json::Escaped;
use crate::memory::heap::{self, Text};

/// Events with further names are left out.
const MAX_NAMES: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Table,
    Json,
}

#[derive(Clone, Copy)]
pub enum Order {
    Total,
    Mean,
    Least,
    Greatest,
    Count,
}

/// In milliseconds, or in thousands for a counter.
struct Totals {
    count: u64,
    /// A counter's last value.
    total: f64,
    sum: f64,
    least: f64,
    greatest: f64,
}

impl Totals {
    fn get(&self, order: Order) -> f64 {
        match order {
            Order::Total => self.total,
            Order::Mean => self.sum / self.count as f64,
            Order::Least => self.least,
            Order::Greatest => self.greatest,
            Order::Count => self.count as f64,
        }
    }
}

pub struct Summary {
    /// By category, and then by name.
    categories: BTreeMap<String, BTreeMap<String, Totals>>,
    names: usize,
}

/// The category whose figures are sizes.
pub const MEMORY: &str = "Device Storage";

impl Summary {
    pub const fn new() -> Self {
        Self { categories: BTreeMap::new(), names: 0 }
    }

    pub fn add(&mut self, event: &Event) {
        let (mut name, memory_name): (_, String);
        name = event.name.as_str();
        let (value, adds_up) = match event.mark {
            Mark::Span { start, .. } | Mark::Scope { start } => {
                ((event.time - start).as_secs_f64() * 1e3, true)
            }
            Mark::Count(value) => (value as f64 / 1e3, false),
            Mark::Memory { device, live } => {
                memory_name = MemoryName(device).to_string();
                name = &memory_name;
                (live as f64 / 1e3, false)
            }
            Mark::Instant { .. } => return,
        };
        let Some(totals) = self.totals(event.category.as_str(), name) else { return };
        totals.count += 1;
        totals.sum += value;
        totals.total = if adds_up { totals.sum } else { value };
        (totals.least, totals.greatest) = (totals.least.min(value), totals.greatest.max(value));
    }

    fn totals(&mut self, category: &str, name: &str) -> Option<&mut Totals> {
        if !self.categories.get(category).is_some_and(|names| names.contains_key(name))
            && self.names < MAX_NAMES
        {
            let totals =
                Totals { count: 0, total: 0.0, sum: 0.0, least: f64::INFINITY, greatest: f64::NEG_INFINITY };
            let (category, name) = (heap::string(category).ok()?, heap::string(name).ok()?);
            self.categories.entry(category).or_default().insert(name, totals);
            self.names += 1;
        }
        self.categories.get_mut(category)?.get_mut(name)
    }

    pub fn print(&self, style: Style, order: Order, is_ascending: bool) -> Result<String> {
        let categories = heap::try_collect(self.categories.iter().map(|(category, names)| {
            let mut rows = heap::collect(names.iter().map(|(name, totals)| (name.as_str(), totals)))?;
            let sign = if is_ascending { 1.0 } else { -1.0 };
            rows.sort_unstable_by(|a, b| {
                (sign * a.1.get(order)).total_cmp(&(sign * b.1.get(order))).then(a.0.cmp(b.0))
            });
            Ok((category.as_str(), rows))
        }))?;
        let mut text = Text::default();
        _ = if style == Style::Table { table(&mut text, &categories) } else { json(&mut text, &categories) };
        text.finish()
    }
}

type Category<'a> = (&'a str, Vec<(&'a str, &'a Totals)>);

const COLUMNS: [(&str, Order); 4] =
    [("Total", Order::Total), ("Min", Order::Least), ("Max", Order::Greatest), ("Avg", Order::Mean)];

/// A size has no total.
fn columns(category: &str) -> &'static [(&'static str, Order)] {
    &COLUMNS[usize::from(category == MEMORY)..]
}

fn table(text: &mut Text, categories: &[Category]) -> std::fmt::Result {
    writeln!(text, "\nProfile Statistics:\n\tThe figures of counters are in thousands.")?;
    for (category, rows) in categories {
        let unit = if *category == MEMORY { "Use (kB)" } else { "Time (ms)" };
        let titles = columns(category).iter().map(|&(title, _)| match title {
            "Total" => unit.to_owned(),
            title => format!("{title} {unit}"),
        });
        let titles: Vec<String> = ["Total Count".into()].into_iter().chain(titles).collect();
        write!(text, "{category}\n=================\n{:<35}", "Name")?;
        titles.iter().try_for_each(|title| write!(text, " {title:>15}"))?;
        write!(text, "\n{:<35}", "----")?;
        titles.iter().try_for_each(|title| write!(text, " {:>15}", "-".repeat(title.len())))?;
        for (name, totals) in rows {
            write!(text, "\n{name:<35} {:>15}", totals.count)?;
            columns(category)
                .iter()
                .try_for_each(|&(_, order)| write!(text, " {:>15.4}", totals.get(order)))?;
        }
        text.write_str("\n\n")?;
    }
    Ok(())
}

fn json(text: &mut Text, categories: &[Category]) -> std::fmt::Result {
    let comma = |position: usize| if position == 0 { "" } else { "," };
    text.write_str("{")?;
    for (section, is_memory) in [("Time", false), ("Memory", true)] {
        write!(text, "\n  \"{section}\": {{")?;
        for (position, (category, rows)) in
            categories.iter().filter(|each| (each.0 == MEMORY) == is_memory).enumerate()
        {
            write!(text, "{}\n    {}: {{", comma(position), Escaped(category))?;
            for (position, (name, totals)) in rows.iter().enumerate() {
                write!(text, "{}\n      {}: {{\"Count\": {}", comma(position), Escaped(name), totals.count)?;
                columns(category)
                    .iter()
                    .try_for_each(|&(key, order)| write!(text, ", \"{key}\": {:.4}", totals.get(order)))?;
                text.write_str("}")?;
            }
            text.write_str("\n    }")?;
        }
        text.write_str("\n  },")?;
    }
    text.write_str("\n  \"Unit\": {\"Time\": \"ms\", \"Memory\": \"kB\"}\n}\n")
}
