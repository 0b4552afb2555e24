//! Macros for the levels that are written with intrinsics.

/// Defines methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($($(@$qualifier:tt)? fn $name:ident$(<const $size:ident>)?($($arguments:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        $($qualifier)? fn $name$(<const $size: usize>)?($($arguments)*) $(-> $result)? {
            // SAFETY: a level's type exists only under its `call`, and pointers are the caller's promise.
            unsafe { $body }
        }
    )*};
}

macro_rules! operators {
    ($vector:ty: $($name:ident $method:ident $intrinsic:ident),*) => {$(
        impl $name for $vector {
            type Output = Self;

            intrinsics! { fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) } }
        }
    )*};
}
