//! One thread for the process, which reads every client, cache and lock each second.

use std::collections::HashMap;
use std::sync::Once;
use std::time::Duration;

use parking_lot::Mutex;
use zk_recipes_types::__private::catch_panic;

use super::recorder::{Label, Reporter};
use crate::runtime::spawn_thread;
use crate::runtime::time;

const INTERVAL: Duration = Duration::from_secs(1);

/// It returns `false` once there is nothing more to read.
type Source = Box<dyn FnMut(&mut Gauges<'_>) -> bool + Send>;
type Values = HashMap<(Reporter, &'static str, Option<Label>), f64>;

static NEW_SOURCES: Mutex<Vec<(Reporter, Source)>> = Mutex::new(Vec::new());

/// The gauges of one round, for one client's name. Those that no source reports any more become 0.
#[derive(Debug)]
pub struct Gauges<'a> {
    pub(crate) reporter: &'a Reporter,
    values: &'a mut Values,
}

impl Gauges<'_> {
    /// Reports the sum over all sources.
    pub fn add(&mut self, name: &'static str, label: Option<Label>, value: f64) {
        *self.values.entry((self.reporter.clone(), name, label)).or_default() += value;
    }

    /// Reports the greatest value of any source.
    pub fn max(&mut self, name: &'static str, value: f64) {
        let greatest = self.values.entry((self.reporter.clone(), name, None)).or_default();
        *greatest = greatest.max(value);
    }
}

impl Reporter {
    /// Has `source` called each second, until it returns `false`.
    pub fn sample(&self, source: impl FnMut(&mut Gauges<'_>) -> bool + Send + 'static) {
        static START: Once = Once::new();
        // Its thread would read a simulated client by the wrong clock.
        if Self::IS_ENABLED && !time::is_simulated() {
            NEW_SOURCES.lock().push((self.clone(), Box::new(source)));
            START.call_once(|| drop(spawn_thread("zk-metrics", run)));
        }
    }
}

fn run() {
    let mut sources = Vec::new();
    let mut values = Values::new();
    loop {
        sources.append(&mut NEW_SOURCES.lock());
        let round = || {
            values.values_mut().for_each(|value| *value = 0.0);
            sources.retain_mut(|(reporter, source)| {
                source(&mut Gauges { reporter, values: &mut values })
            });
            for ((reporter, name, label), value) in &values {
                reporter.set(name, label.as_slice(), *value);
            }
        };
        // A recorder that panics loses this round.
        let _ = catch_panic("report", "recorder", round);
        time::block_on(time::sleep(INTERVAL));
    }
}
