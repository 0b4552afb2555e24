//! The progress bar of long reads and writes, which also looks for interrupts.

use std::time::{Duration, Instant};

use extendr_api::{Robj, print_r_error};
use ggmlrs_runtime::{Result, interrupt};

use crate::argument::Argument;

const WIDTH: usize = 40;

pub struct Bar {
    verb: &'static str,
    /// The seconds after which it shows.
    delay: f64,
    started: Instant,
    checked: Duration,
    shown: Option<usize>,
}

impl Bar {
    pub fn new(verb: &'static str, delay: &Robj) -> Result<Self> {
        let delay = delay.number("getOption(\"ggmlrs.progress\")")?;
        Ok(Self { verb, delay, started: Instant::now(), checked: Duration::ZERO, shown: None })
    }

    pub fn update(&mut self, fraction: f64) -> Result<()> {
        let (elapsed, percent) = (self.started.elapsed(), (100.0 * fraction) as usize);
        if elapsed.as_secs_f64() >= self.delay && self.shown.replace(percent) != Some(percent) {
            print_r_error(format!("\r{} [{:WIDTH$}] {percent:3}%", self.verb, "=".repeat(percent * WIDTH / 100)));
        }
        // At the end is the last chance to keep an old file.
        if elapsed - self.checked >= interrupt::INTERVAL || percent == 100 {
            self.checked = elapsed;
            interrupt::check()?;
        }
        Ok(())
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if self.shown.is_some() {
            print_r_error("\n");
        }
    }
}
