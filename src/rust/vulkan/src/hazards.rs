//! Where barriers go: before a dispatch that touches what was written, or writes what was read, since the last one.

use std::collections::BTreeMap;
use std::ops::Range;

/// The device addresses that one dispatch touches.
#[derive(Clone, Debug)]
pub struct Footprint {
    pub writes: Range<u64>,
    pub reads: Vec<Range<u64>>,
}

/// The end of each of some disjoint ranges, by its start.
#[derive(Default)]
struct RangeSet(BTreeMap<u64, u64>);

impl RangeSet {
    fn last_overlap(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let (&start, &end) = self.0.range(..range.end).next_back()?;
        (end > range.start && !range.is_empty()).then_some(start..end)
    }

    fn insert(&mut self, mut range: Range<u64>) {
        while let Some(other) = self.last_overlap(&range) {
            self.0.remove(&other.start);
            range = range.start.min(other.start)..range.end.max(other.end);
        }
        if !range.is_empty() {
            self.0.insert(range.start, range.end);
        }
    }
}

/// For each dispatch, whether a barrier must come before it.
pub fn barriers(footprints: &[&Footprint]) -> Vec<bool> {
    let (mut touched, mut written) = (RangeSet::default(), RangeSet::default());
    let needs_one = |footprint: &&Footprint| {
        let hazard = touched.last_overlap(&footprint.writes).is_some()
            || footprint.reads.iter().any(|range| written.last_overlap(range).is_some());
        if hazard {
            (touched, written) = Default::default();
        }
        written.insert(footprint.writes.clone());
        footprint.reads.iter().chain([&footprint.writes]).for_each(|range| touched.insert(range.clone()));
        hazard
    };
    footprints.iter().map(needs_one).collect()
}

/// By comparing all pairs: the first dispatch that lacks a barrier which it needs, or has one which it does not.
pub fn audit(footprints: &[&Footprint], barriers: &[bool]) -> Option<usize> {
    let overlap = |a: &Range<u64>, b: &Range<u64>| a.start.max(b.start) < a.end.min(b.end);
    let spoils =
        |a: &Footprint, b: &Footprint| b.reads.iter().chain([&b.writes]).any(|range| overlap(&a.writes, range));
    (0..footprints.len()).find(|&index| {
        let (since, this) = (barriers[..index].iter().rposition(|&barrier| barrier).unwrap_or(0), footprints[index]);
        barriers[index] != footprints[since..index].iter().any(|other| spoils(other, this) || spoils(this, other))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn barriers_are_exactly_those_of_the_pairwise_check() {
        let mut random = fastrand::Rng::with_seed(2);
        for space in [50, 500, 5000] {
            let mut range = || {
                let start = random.u64(..space);
                start..start + random.u64(..30)
            };
            let all: Vec<_> = (0..2000).map(|_| Footprint { writes: range(), reads: vec![range(), range()] }).collect();
            let all: Vec<_> = all.iter().collect();
            let mut found = barriers(&all);
            assert_eq!(audit(&all, &found), None);
            for wrong in [true, false] {
                let index = found.iter().rposition(|&barrier| barrier != wrong).unwrap();
                found[index] = wrong;
                assert_eq!(audit(&all, &found), Some(index));
                found[index] = !wrong;
            }
        }
    }
}
