//! XES, the XML of process mining: a log of traces of events. A trace's attributes are the columns `case:KEY`.

use std::io::BufRead;

use quick_xml::{
    Reader, XmlVersion,
    events::{BytesStart, Event},
};
use rustc_hash::FxHashMap;

use super::{
    InputError,
    collector::Collector,
    error::{Result, bail, error},
    header::Header,
    limits,
};

/// The standard's keys for the sequence, the time and the node.
const STANDARD: [&str; 3] = ["case:concept:name", "time:timestamp", "concept:name"];

type Attributes = Vec<(String, String)>;

impl From<quick_xml::Error> for InputError {
    fn from(error: quick_xml::Error) -> Self {
        error!("the XML is cut off or damaged ({error})")
    }
}

pub fn is_xml(head: &[u8]) -> bool {
    ["<?", "<!", "<html", "<log ", "<log>"].iter().any(|start| head.trim_ascii_start().starts_with(start.as_bytes()))
}

#[derive(Default)]
struct Log {
    /// Those that the log declares for all events or traces. With the first trace's, they are the columns.
    declared: Vec<String>,
    columns: FxHashMap<String, usize>,
    trace: Attributes,
    events: Vec<Attributes>,
    traces: usize,
}

/// The elements whose children matter.
#[derive(Clone, Copy)]
enum Element {
    Log,
    /// The prefix of the keys that it declares.
    Global(&'static str),
    Trace,
    Event,
    Other,
}

pub fn read(text: impl BufRead, collector: &mut Collector) -> Result<()> {
    collector.source.format = "XES".into();
    let (mut reader, mut buffer) = (Reader::from_reader(text.take(0)), vec![]);
    reader.config_mut().expand_empty_elements = true;
    let (mut log, mut open, mut has_log) = (Log::default(), vec![], false);
    let not_a_log = || error!("this is XML or a web page, not an XES log; if it holds events, export them as CSV");
    loop {
        buffer.clear();
        reader.get_mut().set_limit(limits::LINE_BYTES as u64);
        let event = reader.read_event_into(&mut buffer);
        if reader.get_ref().limit() == 0 {
            bail!("an XML tag or text is over the limit of {} MiB", limits::LINE_BYTES >> 20);
        }
        match event? {
            Event::Start(_) if open.len() > limits::NESTING => {
                bail!("elements are nested deeper than the limit of {}", limits::NESTING)
            }
            Event::Start(tag) if open.is_empty() => {
                has_log = tag.local_name().as_ref() == "log";
                open.push(has_log.then_some(Element::Log).ok_or_else(not_a_log)?);
            }
            Event::Start(tag) => open.push(log.open(open[open.len() - 1], &tag, collector)?),
            Event::End(_) => {
                if let Some(Element::Trace) = open.pop() {
                    log.end_trace(collector)?;
                }
            }
            Event::Eof if !has_log => return Err(not_a_log()),
            Event::Eof if !open.is_empty() => bail!("the XML stops early, so the file looks cut off"),
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

impl Log {
    fn open(&mut self, parent: Element, tag: &BytesStart, collector: &mut Collector) -> Result<Element> {
        let attribute = |name: &str| -> Result<String> {
            let found = tag.try_get_attribute(name).map_err(quick_xml::Error::from)?;
            Ok(found.map(|it| it.normalized_value(XmlVersion::Implicit1_0)).transpose()?.unwrap_or_default().into())
        };
        match (parent, tag.local_name().as_ref(), self.events.last_mut()) {
            (Element::Log, "trace", _) => return Ok(Element::Trace),
            (Element::Log, "global", _) => {
                return Ok(Element::Global(if attribute("scope")? == "trace" { "case:" } else { "" }));
            }
            (Element::Log, "event", _) => collector.source.skip("events outside a trace", 1),
            (Element::Global(prefix), ..) => self.declared.push(prefix.to_owned() + &attribute("key")?),
            (Element::Trace, "event", _) => {
                self.events.push(vec![]);
                return Ok(Element::Event);
            }
            (Element::Trace, ..) => self.trace.push((format!("case:{}", attribute("key")?), attribute("value")?)),
            (Element::Event, _, Some(event)) => event.push((attribute("key")?, attribute("value")?)),
            _ => {}
        }
        Ok(Element::Other)
    }

    fn end_trace(&mut self, collector: &mut Collector) -> Result<()> {
        let (trace, events) = (std::mem::take(&mut self.trace), std::mem::take(&mut self.events));
        if self.columns.is_empty() && !events.is_empty() {
            self.begin(trace.iter().chain(events.iter().flatten()).map(|attribute| &attribute.0), collector)?;
        }
        let (within, shared) = (collector.begin_record(events.len()), self.by_column(&trace));
        for (index, event) in events.iter().enumerate() {
            let own = self.by_column(event);
            let cell = |column| own.get(&column).or(shared.get(&column)).copied().unwrap_or_default();
            collector
                .push_row(cell, within)
                .map_err(|error| error.within("event", index).within("trace", self.traces))?;
        }
        self.traces += 1;
        Ok(())
    }

    fn begin<'a>(&mut self, keys: impl Iterator<Item = &'a String>, collector: &mut Collector) -> Result<()> {
        let mut keys: Vec<&str> = keys.map(String::as_str).collect();
        keys.extend(self.declared.iter().map(String::as_str));
        keys.sort_unstable();
        keys.dedup();
        if keys.len() > limits::COLUMNS {
            bail!("there are more than {} attributes, which is the limit", limits::COLUMNS);
        }
        let (standard, others): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| STANDARD.contains(key));
        self.columns = standard.iter().chain(&others).map(|&key| key.to_owned()).zip(0..).collect();
        collector.begin(collector.plan(Header::new(&standard).with_spares(others))?)
    }

    fn by_column<'a>(&self, attributes: &'a Attributes) -> FxHashMap<usize, &'a str> {
        attributes.iter().filter_map(|(key, value)| Some((*self.columns.get(key)?, value.trim()))).collect()
    }
}
