//! A filter as it stands at a key, and its stored form.
//!
//! ```text
//! header          the settings, the guard's state, and each layer's shape and number of items
//! page count      all of them, unless the filter is still arriving as commands
//! page ...        the pages of each layer in turn, oldest first
//! ```
//!
//! Each line is one chunk: a string in an RDB, a command in an AOF. Memory is taken a page at a
//! time, as its bytes are read, so no header can ask for more than the payload holds.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::filter::{Filter, MAX_BYTES, MAX_CAPACITY, MAX_LAYERS, Plan, Settings};
use super::guard::Guard;
use super::layer::Layer;
use super::page::{LINE_BYTES, Page, SPILL_WORD_BYTES};
use super::sizing::{MAX_PROBES, Shape};
use crate::host::Millis;
use crate::host::codec::{self, Corrupt};

#[derive(Clone)]
pub struct Value {
    pub filter: Filter,
    pub guard: Option<Guard>,
    /// Until then the server is taken to have no memory for another layer. Not stored.
    pub short_of_memory_until: Millis,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    settings: Settings,
    /// For a guard, whether it is ready.
    guard: Option<bool>,
    layers: Vec<LayerHeader>,
}

#[derive(Serialize, Deserialize)]
struct LayerHeader {
    shape: Shape,
    generation: u32,
    items: u64,
}

impl Header {
    /// Leaves out what a restart is meant to change.
    pub fn without_readiness(self) -> Self {
        let guard = self.guard.map(|_| false);
        Self { guard, ..self }
    }

    fn is_valid(&self) -> bool {
        let layer_is_valid = |LayerHeader { shape, .. }: &LayerHeader| {
            (1..=MAX_CAPACITY).contains(&shape.capacity)
                && (1..=MAX_BYTES / LINE_BYTES).contains(&shape.lines)
                && (1..=MAX_PROBES).contains(&shape.probes)
        };
        self.settings.is_valid()
            && (1..=MAX_LAYERS).contains(&self.layers.len())
            && self.layers.iter().all(layer_is_valid)
    }
}

impl Value {
    pub fn new(filter: Filter, guard: Option<Guard>) -> Self {
        Self {
            filter,
            guard,
            short_of_memory_until: 0,
        }
    }

    pub fn empty(plan: Plan, guard: bool) -> Self {
        Self::new(plan.build(), guard.then(|| Guard::new(false)))
    }

    /// A guard that may not say "no" yet.
    #[inline]
    pub fn is_loading(&self) -> bool {
        self.guard.as_ref().is_some_and(|guard| !guard.is_ready())
    }

    /// Whether every page has arrived. Until then the filter must not be used.
    #[inline]
    pub fn is_whole(&self) -> bool {
        let newest = self.filter.layers.last();
        newest.is_some_and(|layer| layer.next_page_lines().is_none())
    }

    pub fn header(&self) -> Header {
        let layer_header = |layer: &Layer| LayerHeader {
            shape: layer.shape,
            generation: layer.generation,
            items: layer.items,
        };
        Header {
            settings: self.filter.settings,
            guard: self.guard.as_ref().map(Guard::is_ready),
            layers: self.filter.layers.iter().map(layer_header).collect(),
        }
    }

    pub fn page_count(&self) -> usize {
        self.filter
            .layers
            .iter()
            .map(|layer| layer.pages.len())
            .sum()
    }

    pub fn encode_pages(&self, mut write: impl FnMut(&[u8])) {
        let mut bytes = Vec::new();
        for page in self.filter.layers.iter().flat_map(|layer| &layer.pages) {
            bytes.clear();
            page.encode(&mut bytes);
            write(&bytes);
        }
    }

    pub fn encode(&self, mut write: impl FnMut(&[u8])) {
        write(&codec::encode(&self.header()));
        write(&codec::encode(&self.page_count()));
        self.encode_pages(write);
    }

    /// Reads the chunks that [`Value::encode`] wrote, whatever `read` really gives.
    pub fn decode<B: Deref<Target = [u8]>>(
        mut read: impl FnMut() -> Result<B, Corrupt>,
    ) -> Result<Self, Corrupt> {
        let mut value = Self::without_pages(codec::decode(&read()?)?)?;
        for _ in 0..codec::decode::<usize>(&read()?)? {
            value.push_page(&read()?)?;
        }
        Ok(value)
    }

    pub fn without_pages(header: Header) -> Result<Self, Corrupt> {
        if !header.is_valid() {
            return Err(Corrupt);
        }
        let layers = header.layers.iter().map(|stored| {
            let rate = header.settings.error_rate;
            let mut layer = Layer::without_pages(stored.shape, stored.generation, rate);
            layer.items = stored.items;
            layer
        });
        let filter = Filter::of(header.settings, layers.collect());
        Ok(Self::new(filter, header.guard.map(Guard::new)))
    }

    /// Takes the first page that is missing.
    pub fn push_page(&mut self, bytes: &[u8]) -> Result<(), Corrupt> {
        let mut layers = self.filter.layers.iter_mut();
        let lacking = layers.find_map(|layer| Some((layer.next_page_lines()?, layer)));
        let (lines, layer) = lacking.ok_or(Corrupt)?;
        let page = Page::decode(bytes, lines).ok_or(Corrupt)?;
        self.filter.bytes += SPILL_WORD_BYTES * page.spilled_words();
        layer.push_page(page);
        Ok(())
    }
}
