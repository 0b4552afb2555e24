//! The choice among instruction sets at run time.

#[cfg(target_arch = "aarch64")]
use super::neon;
use super::scalar;
use super::vector::{Generic, Vector};
#[cfg(target_arch = "x86_64")]
use super::{avx2, avx512};

/// A set of kernels. Holding one proves that this processor can run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level(Instructions);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Scalar,
}

impl Level {
    /// The levels that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        let all = [
            #[cfg(target_arch = "x86_64")]
            (Instructions::Avx512, avx512::is_available()),
            #[cfg(target_arch = "x86_64")]
            (Instructions::Avx2, avx2::is_available()),
            #[cfg(target_arch = "aarch64")]
            (Instructions::Neon, neon::is_available()),
            (Instructions::Scalar, true),
        ];
        all.into_iter().filter_map(|(instructions, available)| available.then_some(Self(instructions))).collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Instructions::Neon => "neon",
            Instructions::Scalar => "scalar",
        }
    }

    /// Those of its vector of F32.
    pub(crate) fn lanes(self) -> usize {
        struct CountLanes;

        impl Generic for CountLanes {
            type Output = usize;

            #[inline(always)]
            fn call<V: Vector>(self) -> usize {
                V::LANES
            }
        }

        self.call(CountLanes)
    }

    pub(crate) fn call<G: Generic>(self, code: G) -> G::Output {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: only `available` makes a level, after asking the processor.
            Instructions::Avx512 => unsafe { avx512::call(code) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Instructions::Avx2 => unsafe { avx2::call(code) },
            #[cfg(target_arch = "aarch64")]
            // SAFETY: as above.
            Instructions::Neon => unsafe { neon::call(code) },
            Instructions::Scalar => code.call::<scalar::Scalar>(),
        }
    }
}
