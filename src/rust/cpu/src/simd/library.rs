//! The functions of single doubles that a C library has.
//!
//! MinGW's are not fit for use. Its `round` and `fma` round twice, its `pow` loses digits, and so do its sines of large
//! numbers. So Windows gets those of the crate libm. Elsewhere the system's own are as accurate, and faster.

#[cfg(windows)]
pub use libm::{
    acos, asin, asinh, atan, atanh, cos, cosh, erfc, exp, fma, lgamma, log, log2, log10, pow, round, sin, sinh, tan,
    tgamma,
};

/// The crate's own gives a number for one far below 0.
#[cfg(windows)]
pub fn acosh(x: f64) -> f64 {
    if x < 1.0 { f64::NAN } else { libm::acosh(x) }
}

#[cfg(not(windows))]
pub use self::system::*;

#[cfg(not(windows))]
mod system {
    unsafe extern "C" {
        pub safe fn acos(x: f64) -> f64;
        pub safe fn acosh(x: f64) -> f64;
        pub safe fn asin(x: f64) -> f64;
        pub safe fn asinh(x: f64) -> f64;
        pub safe fn atan(x: f64) -> f64;
        pub safe fn atanh(x: f64) -> f64;
        pub safe fn cos(x: f64) -> f64;
        pub safe fn cosh(x: f64) -> f64;
        pub safe fn erfc(x: f64) -> f64;
        pub safe fn exp(x: f64) -> f64;
        pub safe fn log(x: f64) -> f64;
        pub safe fn log10(x: f64) -> f64;
        pub safe fn log2(x: f64) -> f64;
        pub safe fn round(x: f64) -> f64;
        pub safe fn sin(x: f64) -> f64;
        pub safe fn sinh(x: f64) -> f64;
        pub safe fn tan(x: f64) -> f64;
        pub safe fn tgamma(x: f64) -> f64;
        pub safe fn fma(x: f64, y: f64, z: f64) -> f64;
        pub safe fn pow(x: f64, y: f64) -> f64;
        safe fn lgamma_r(x: f64, sign: &mut std::ffi::c_int) -> f64;
    }

    /// The C library's own leaves the sign in a variable that all threads share.
    pub fn lgamma(x: f64) -> f64 {
        lgamma_r(x, &mut 0)
    }
}
