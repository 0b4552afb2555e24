//! Where barriers go: before a dispatch that touches what was written, or writes what was read, since the last one.

use std::collections::BTreeMap;
use std::ops::Range;

/// The device addresses that one dispatch touches.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub writes: Vec<Range<u64>>,
    pub reads: Vec<Range<u64>>,
}

impl Footprint {
    /// All that several touch, with ranges that overlap merged.
    pub fn union(all: &[Self]) -> Self {
        let merged = |list: fn(&Self) -> &Vec<Range<u64>>| {
            let mut set = RangeSet::default();
            all.iter().flat_map(list).for_each(|range| set.insert(range.clone()));
            set.0.into_iter().map(|(start, end)| start..end).collect()
        };
        Self { writes: merged(|one| &one.writes), reads: merged(|one| &one.reads) }
    }

    /// Whether either writes what the other touches, by comparing all pairs of ranges.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |a: &Range<u64>, b: &Range<u64>| a.start.max(b.start) < a.end.min(b.end);
        let spoils = |a: &Self, b: &Self| {
            b.reads.iter().chain(&b.writes).any(|range| a.writes.iter().any(|written| overlap(written, range)))
        };
        spoils(self, other) || spoils(other, self)
    }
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
    let mut touched = RangeSet::default();
    let mut written = RangeSet::default();
    let needs_one = |footprint: &&Footprint| {
        let hazard = footprint.writes.iter().any(|range| touched.last_overlap(range).is_some())
            || footprint.reads.iter().any(|range| written.last_overlap(range).is_some());
        if hazard {
            (touched, written) = Default::default();
        }
        footprint.writes.iter().for_each(|range| written.insert(range.clone()));
        footprint.reads.iter().chain(&footprint.writes).for_each(|range| touched.insert(range.clone()));
        hazard
    };
    footprints.iter().map(needs_one).collect()
}

/// By comparing all pairs: the first dispatch that lacks a barrier which it needs, or has one which it does not.
pub fn audit(footprints: &[&Footprint], barriers: &[bool]) -> Option<usize> {
    (0..footprints.len()).find(|&index| {
        let since = barriers[..index].iter().rposition(|&barrier| barrier).unwrap_or(0);
        let this = footprints[index];
        barriers[index] != footprints[since..index].iter().any(|other| this.conflicts_with(other))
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
            let all: Vec<_> =
                (0..2000).map(|_| Footprint { writes: vec![range()], reads: vec![range(), range()] }).collect();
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
