//! How much goes into one submission.
//!
//! Windows resets a device whose submission takes two seconds, and an interrupt has to wait for those in flight.
//! Devices differ in speed a thousandfold, and so do shaders on one device. So each pipeline starts with a small
//! allowance of work, which follows the times that are measured. Nothing here calls Vulkan.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// What a submission should take at most.
const TARGET: Duration = Duration::from_millis(50);
/// One that took longer is cut again.
const TOO_LONG: Duration = Duration::from_millis(200);
/// In arithmetic operations. The slowest integrated GPUs do this in some milliseconds.
const FIRST_ALLOWANCE: u64 = 1 << 28;
/// A time may be long for another reason, such as a driver that compiles late. That should not leave tiny submissions.
const MIN_ALLOWANCE: u64 = FIRST_ALLOWANCE >> 6;
/// By how much one measurement may raise an allowance.
const MAX_GROWTH: f64 = 4.0;
/// Launching any dispatch counts as this share of a submission.
const LAUNCH_SHARE: f64 = 1.0 / 4096.0;

/// The work of one pipeline that fills a submission.
pub struct Allowance(AtomicU64);

impl Default for Allowance {
    fn default() -> Self {
        Self(FIRST_ALLOWANCE.into())
    }
}

impl Allowance {
    /// For a card that reports this many compute units. Each is several times as fast as the slowest integrated GPU.
    pub fn for_units(units: usize) -> Self {
        Self((FIRST_ALLOWANCE * units as u64).into())
    }

    fn get(&self) -> f64 {
        self.0.load(Relaxed) as f64
    }

    fn set(&self, work: f64) {
        self.0.store(MIN_ALLOWANCE.max(work as u64), Relaxed);
    }
}

/// A dispatch, as far as its time goes.
pub struct Load {
    pub groups: u32,
    /// The arithmetic operations of one group, roughly.
    pub work: u64,
    pub allowance: Arc<Allowance>,
}

impl Load {
    /// That of a user's shader, which goes alone until its time is known.
    pub fn unknown() -> Self {
        Self { groups: 1, work: FIRST_ALLOWANCE, allowance: Arc::default() }
    }

    /// The share of a submission that some of its groups take.
    fn share(&self, groups: usize) -> f64 {
        groups as f64 * self.work as f64 / self.allowance.get()
    }
}

/// A workgroup among those of all dispatches. The end is group 0 of the dispatch after the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub dispatch: usize,
    pub group: u32,
}

/// The workgroups of one submission.
pub type Span = Range<Position>;

/// The loads of a list of dispatches.
pub struct Pacing(pub Vec<Load>);

impl Pacing {
    pub fn end(&self) -> Position {
        Position { dispatch: self.0.len(), group: 0 }
    }

    /// Each dispatch that has groups in a span, with those.
    pub fn parts(&self, Span { start, end }: Span) -> impl Iterator<Item = (usize, Range<u32>)> {
        (start.dispatch..end.dispatch + usize::from(end.group > 0)).map(move |dispatch| {
            let first = if dispatch == start.dispatch { start.group } else { 0 };
            (dispatch, first..if dispatch == end.dispatch { end.group } else { self.0[dispatch].groups })
        })
    }

    /// As much as the allowances let one submission hold, and at least one group.
    pub fn span_from(&self, start: Position) -> Span {
        let mut room = 1.0;
        let mut end = start;
        while let Some(load) = self.0.get(end.dispatch) {
            let left = load.groups - end.group;
            let share = load.share(left as usize).max(LAUNCH_SHARE);
            if share > room && end > start {
                break;
            }
            if share > room && left > 1 {
                // Equal parts leave no short rest.
                end.group += ((f64::from(left) / share.ceil()) as u32).max(1);
                break;
            }
            room -= share;
            end = Position { dispatch: end.dispatch + 1, group: 0 };
        }
        start..end
    }

    /// Adjusts the allowances to the time that a span took at most.
    pub fn learn(&self, span: Span, time: Duration) {
        let mut works: HashMap<*const Allowance, (&Allowance, f64)> = HashMap::new();
        for (dispatch, groups) in self.parts(span) {
            let Load { work, allowance, .. } = &self.0[dispatch];
            works.entry(Arc::as_ptr(allowance)).or_insert((allowance, 0.0)).1 += groups.len() as f64 * *work as f64;
        }
        let share: f64 = works.values().map(|(allowance, work)| work / allowance.get()).sum();
        let times_in_target = TARGET.div_duration_f64(time);
        for (allowance, work) in works.into_values() {
            let old = allowance.get();
            if time > TOO_LONG {
                allowance.set(old * (share * times_in_target).min(1.0));
            } else {
                // Any one pipeline may have taken all of the time.
                allowance.set((work * times_in_target).clamp(old, MAX_GROWTH * old));
            }
        }
    }

    /// Whether a submission that took this long should be cut again.
    pub fn is_too_long(&self, span: Span, time: Duration) -> bool {
        time > TOO_LONG && self.parts(span).map(|(_, groups)| groups.len()).sum::<usize>() > 1
    }
}

/// How many submissions from the first on are together short enough to be one. A time is missing until it is measured.
pub fn joinable(times: impl Iterator<Item = Option<Duration>>) -> usize {
    let mut total = Duration::ZERO;
    let fits = |time: &Duration| {
        total += *time;
        total <= TARGET
    };
    times.map_while(|time| time).take_while(fits).count().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The groups of a dispatch, the work of each, and the number of its pipeline.
    type Dispatch = (u32, u64, usize);

    /// A device that is only arithmetic: for each pipeline, the operations that it does in a second.
    struct Simulation {
        pacing: Pacing,
        pipelines: Vec<usize>,
    }

    impl Simulation {
        fn new(dispatches: &[Dispatch]) -> Self {
            let allowances: [Arc<Allowance>; 2] = Default::default();
            let load = |&(groups, work, at): &Dispatch| Load { groups, work, allowance: allowances[at].clone() };
            let pipelines = dispatches.iter().map(|dispatch| dispatch.2).collect();
            Self { pacing: Pacing(dispatches.iter().map(load).collect()), pipelines }
        }

        /// The time of each submission. It checks that every group is run once, in order.
        fn run(&self, speeds: [f64; 2]) -> Vec<Duration> {
            let mut done = vec![0; self.pipelines.len()];
            let mut times = Vec::new();
            let mut position = Position::default();
            while position < self.pacing.end() {
                let span = self.pacing.span_from(position);
                let mut time = Duration::from_micros(50);
                for (dispatch, groups) in self.pacing.parts(span.clone()) {
                    assert!(groups.start == done[dispatch] && !groups.is_empty());
                    done[dispatch] = groups.end;
                    let work = groups.len() as f64 * self.pacing.0[dispatch].work as f64;
                    time += Duration::from_secs_f64(work / speeds[self.pipelines[dispatch]]);
                }
                position = span.end;
                self.pacing.learn(span, time);
                times.push(time);
            }
            assert!(done.into_iter().eq(self.pacing.0.iter().map(|load| load.groups)));
            times
        }
    }

    /// A product of 4096³.
    const PRODUCT: Dispatch = (4096, 1 << 25, 0);

    #[test]
    fn one_large_operation_is_cut_to_the_device() {
        for (speed, most_submissions) in [(6e9, 520), (1e11, 40), (5e13, 6)] {
            let times = Simulation::new(&[PRODUCT]).run([speed; 2]);
            assert!(times.len() <= most_submissions, "{} at {speed}", times.len());
            assert!(times.iter().all(|&time| time <= TARGET * 11 / 10), "{times:?}");
        }
    }

    #[test]
    fn a_slow_pipeline_does_not_get_the_allowance_of_a_fast_one() {
        let mixed = [PRODUCT, (1, 1 << 20, 1), (3, 1 << 20, 0), (1 << 14, 1 << 20, 1)].repeat(3);
        let times = Simulation::new(&mixed).run([5e13, 1e10]);
        assert!(times.iter().all(|&time| time <= TARGET * 11 / 10), "{times:?}");
    }

    #[test]
    fn a_device_that_slows_down_has_one_long_submission() {
        let simulation = Simulation::new(&[PRODUCT; 2]);
        simulation.run([1e12; 2]);
        assert_eq!(simulation.run([1e11; 2]).iter().filter(|&&time| time > TARGET * 11 / 10).count(), 1);
    }

    #[test]
    fn many_small_dispatches_share_submissions_and_a_huge_group_goes_alone() {
        assert_eq!(Simulation::new(&[(1, 1, 0); 10_000]).run([1e12; 2]).len(), 3);
        assert_eq!(Simulation::new(&[(1, 1, 0), (3, 1 << 40, 1), (1, 1, 0)]).run([1e12; 2]).len(), 5);
    }

    #[test]
    fn measured_submissions_are_joined_up_to_the_target() {
        let joined = |times: &[Option<u64>]| joinable(times.iter().map(|time| time.map(Duration::from_millis)));
        assert_eq!(joined(&[Some(10), Some(30), Some(20)]), 2);
        assert_eq!(joined(&[Some(1), None, Some(1)]), 1);
        assert_eq!(joined(&[Some(90), Some(1)]), 1);
    }
}
