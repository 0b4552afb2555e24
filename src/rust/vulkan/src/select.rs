//! Which of the driver's devices are listed.

pub const VARIABLE: &str = "GGML_VK_VISIBLE_DEVICES";

#[derive(Clone, Default)]
pub struct Candidate {
    pub name: String,
    pub is_software: bool,
    /// The first requirement that it does not meet.
    pub lacks: Option<&'static str>,
    pub uuid: [u8; 16],
    pub pci_bus_id: Option<String>,
    pub driver: i32,
    /// Of two drivers for one card, the higher is taken.
    pub driver_rank: u8,
}

impl Candidate {
    /// One driver never lists a card twice, though some give identical cards one UUID.
    fn is_same_card(&self, other: &Self) -> bool {
        self.driver != other.driver
            && match (&self.pci_bus_id, &other.pci_bus_id) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => self.uuid == other.uuid,
            }
    }

    fn check(&self) -> Result<(), String> {
        self.lacks.map_or(Ok(()), |lack| Err(format!("\"{}\" lacks {lack}", self.name)))
    }
}

/// The positions of the devices to list, given the value of [`VARIABLE`]; or why there is none.
pub fn choose(candidates: &[Candidate], visible: &str) -> Result<Vec<usize>, String> {
    if candidates.is_empty() {
        return Err("the Vulkan driver found no device".into());
    }
    if visible.trim().is_empty() { automatic(candidates) } else { named(candidates, visible) }
}

fn named(candidates: &[Candidate], visible: &str) -> Result<Vec<usize>, String> {
    let bad = || format!("{VARIABLE} is \"{visible}\", but must list indices from 0 to {}", candidates.len() - 1);
    let position = |word: &str| {
        let index = word.trim().parse().ok().filter(|&index: &usize| index < candidates.len()).ok_or_else(bad)?;
        candidates[index].check().map(|()| index)
    };
    visible.trim().trim_end_matches(',').split(',').map(position).collect()
}

fn automatic(candidates: &[Candidate]) -> Result<Vec<usize>, String> {
    let mut chosen = Vec::<usize>::new();
    let mut reasons = Vec::new();
    for (index, candidate) in candidates.iter().enumerate() {
        if let Err(reason) = candidate.check() {
            reasons.push(reason);
        } else if candidate.is_software {
            let name = &candidate.name;
            reasons.push(format!("\"{name}\" is a software device, which is used only with {VARIABLE}={index}"));
        } else if let Some(twin) = chosen.iter_mut().find(|other| candidates[**other].is_same_card(candidate)) {
            if candidate.driver_rank > candidates[*twin].driver_rank {
                *twin = index;
            }
        } else {
            chosen.push(index);
        }
    }
    if chosen.is_empty() { Err(reasons.join("; ")) } else { Ok(chosen) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(driver: i32, driver_rank: u8, uuid: u8, bus: Option<&str>) -> Candidate {
        Candidate { driver, driver_rank, uuid: [uuid; 16], pci_bus_id: bus.map(Into::into), ..Candidate::default() }
    }

    #[test]
    fn a_card_is_listed_once_under_its_better_driver() {
        let cases = [
            (vec![card(1, 0, 7, Some("a")), card(2, 1, 8, Some("a"))], vec![1]),
            (vec![card(1, 1, 7, None), card(2, 0, 7, Some("a"))], vec![0]),
            (vec![card(1, 0, 7, None), card(1, 0, 7, None)], vec![0, 1]),
            (vec![card(1, 0, 7, Some("a")), card(2, 0, 7, Some("b"))], vec![0, 1]),
        ];
        for (candidates, want) in cases {
            assert_eq!(choose(&candidates, ""), Ok(want));
        }
    }

    #[test]
    fn software_and_unfit_devices_are_explained() {
        let software = Candidate { is_software: true, ..Candidate::default() };
        let both = [software, Candidate { lacks: Some("Vulkan 1.2"), ..Candidate::default() }];
        assert_eq!(choose(&both, " 0, 0,"), Ok(vec![0, 0]));
        let cases = [("", "DEVICES=0"), ("", "lacks Vulkan 1.2"), ("1", "lacks"), ("2", "from 0 to 1"), ("0;1", "0;1")];
        for (visible, reason) in cases {
            assert!(choose(&both, visible).unwrap_err().contains(reason), "{visible}");
        }
        assert!(choose(&[], "").unwrap_err().contains("no device"));
    }
}
