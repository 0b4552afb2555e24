//! Switches for tests, as a comma list in `GGMLRS_VK_TEST`. They are read when a backend is opened.

use ggmlrs_core::{Result, error};

const VARIABLE: &str = "GGMLRS_VK_TEST";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Barriers {
    #[default]
    AtHazards,
    /// `barriers=all`: one after every dispatch.
    All,
    /// `barriers=audit`: at hazards, and checked by brute force.
    Audit,
}

#[derive(Default)]
pub struct Switches {
    pub barriers: Barriers,
    /// `without=NAME`: kernels that the backend pretends to lack.
    pub without: Vec<String>,
}

impl Switches {
    pub fn from_environment() -> Result<Self> {
        let mut switches = Self::default();
        for switch in std::env::var(VARIABLE).unwrap_or_default().split(',').filter(|switch| !switch.is_empty()) {
            match switch.split_once('=') {
                Some(("barriers", "all")) => switches.barriers = Barriers::All,
                Some(("barriers", "audit")) => switches.barriers = Barriers::Audit,
                Some(("without", kernel)) => switches.without.push(kernel.into()),
                _ => return Err(error!(Argument, "{VARIABLE} has the unknown switch \"{switch}\".")),
            }
        }
        Ok(switches)
    }
}
