//! The families of kernels that are trusted, or not, as one.

use ggmlrs_runtime::{Kernel, Layout};

use crate::kernels::{is_double, uses_doubles};
use crate::matrices::Implementation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Elementwise,
    Fusions,
    Rows,
    Products,
    QuantisedProducts,
    Attention,
    TiledAttention,
    Convolution,
    Pooling,
    Fourier,
    RadixSort,
    Doubles,
    DoubleProducts,
    Panels,
    DoublePanels,
    IntegerDot,
    CoopmatF16,
    CoopmatBf16,
    CoopmatQuantised,
    CoopmatSplit,
    CoopmatConvolution,
    CoopmatBf16Convolution,
    CoopmatAttention,
    CoopmatBf16Attention,
    Coopmat2Attention,
}

use Family::*;

impl Family {
    pub const ALL: [Self; 25] = [
        Elementwise,
        Fusions,
        Rows,
        Products,
        QuantisedProducts,
        Attention,
        TiledAttention,
        Convolution,
        Pooling,
        Fourier,
        RadixSort,
        Doubles,
        DoubleProducts,
        Panels,
        DoublePanels,
        IntegerDot,
        CoopmatF16,
        CoopmatBf16,
        CoopmatQuantised,
        CoopmatSplit,
        CoopmatConvolution,
        CoopmatBf16Convolution,
        CoopmatAttention,
        CoopmatBf16Attention,
        Coopmat2Attention,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Elementwise => "element-wise functions",
            Fusions => "fused kernels",
            Rows => "sums and softmax of rows",
            Products => "products",
            QuantisedProducts => "quantised products",
            Attention => "attention",
            TiledAttention => "attention of many queries",
            Convolution => "convolution",
            Pooling => "max pooling",
            Fourier => "Fourier transforms",
            RadixSort => "long sorts",
            Doubles => "functions of doubles",
            DoubleProducts => "products of doubles",
            Panels => "decompositions",
            DoublePanels => "decompositions of doubles",
            IntegerDot => "quantised products by integer dot products",
            CoopmatF16 => "F16 products on cooperative matrices",
            CoopmatBf16 => "BF16 products on cooperative matrices",
            CoopmatQuantised => "quantised products on cooperative matrices",
            CoopmatSplit => "F32 products on cooperative matrices",
            CoopmatConvolution => "convolution on cooperative matrices",
            CoopmatBf16Convolution => "BF16 convolution on cooperative matrices",
            CoopmatAttention => "attention on cooperative matrices",
            CoopmatBf16Attention => "BF16 attention on cooperative matrices",
            Coopmat2Attention => "attention on cooperative matrices 2",
        }
    }

    /// The plainest that has it.
    pub fn implementation(self) -> Implementation {
        match self {
            Coopmat2Attention => Implementation::Coopmat2,
            CoopmatF16
            | CoopmatBf16
            | CoopmatQuantised
            | CoopmatSplit
            | CoopmatConvolution
            | CoopmatBf16Convolution
            | CoopmatAttention
            | CoopmatBf16Attention => Implementation::Coopmat,
            _ => Implementation::Portable,
        }
    }

    /// Whether other kernels of the GPU can do its work.
    pub fn has_substitute(self) -> bool {
        matches!(self, IntegerDot | Attention | TiledAttention | Convolution | Pooling | Fourier | RadixSort | Fusions)
            || self.implementation() > Implementation::Portable
    }

    /// That without which a GPU cannot run a task. Faster ones are asked about where they are chosen.
    pub fn needed_for(kernel: &Kernel, layouts: &[Layout]) -> Option<Self> {
        let has_doubles = layouts.iter().any(is_double);
        Some(match kernel.without_epilogue() {
            Kernel::Map(_) if has_doubles => Doubles,
            Kernel::Map(_) => Elementwise,
            Kernel::Fused(fusion) if uses_doubles(fusion) => Doubles,
            Kernel::Fused(_) => Fusions,
            Kernel::Reduce { .. } | Kernel::SoftMax { .. } | Kernel::Norm { .. } | Kernel::Scan(_) => Rows,
            Kernel::MatMul(_) | Kernel::MatMulWithPrologue(_) | Kernel::PickedMatMul | Kernel::Distance => {
                match layouts[1].dtype.is_quantised() {
                    true => QuantisedProducts,
                    false if has_doubles => DoubleProducts,
                    false => Products,
                }
            }
            Kernel::Attention { .. } => Attention,
            Kernel::AttentionBack { .. } => TiledAttention,
            Kernel::Convolve(_) | Kernel::FilterGradient(_) => Convolution,
            Kernel::MaxPool(_) => Pooling,
            Kernel::Fourier => Fourier,
            Kernel::RadixPass { .. } => RadixSort,
            Kernel::Panel(_) if has_doubles => DoublePanels,
            Kernel::Panel(_) => Panels,
            _ => return None,
        })
    }
}
