//! Convolution and pooling.

use ggmlrs_ir::{Convolution, Reduction, TensorType, Window};

use super::writer::{Named, Writer, integer, integers};
use crate::proto::Attribute;

/// A setting for each axis of the window, in ONNX's order.
fn per_axis(name: &str, values: [usize; 2]) -> Attribute {
    integers(name, [values[1], values[0]])
}

fn pads(window: &Window) -> Attribute {
    let [across, down] = window.padding;
    integers("pads", [down / 2, across / 2, down - down / 2, across - across / 2])
}

/// As samples, channels, lines and columns. A 1-D window has one line.
fn image_dims(of: TensorType, window: &Window) -> [usize; 4] {
    let lines = if window.axes == 2 { of.shape[1] } else { 1 };
    [of.shape[window.axes + 1..].iter().product(), of.shape[window.axes], lines, of.shape[0]]
}

impl Writer {
    /// There is none for a batch of kernels.
    pub fn convolution(
        &self,
        kind: Convolution,
        window: &Window,
        x: &[Named],
        types: &[TensorType],
        result: TensorType,
    ) -> Option<Named> {
        let [kernel, data] = [0, 1].map(|position| self.view(&x[position], &image_dims(types[position], window)));
        let groups = if kind == Convolution::Depthwise { data.dims[1] } else { 1 };
        let attributes = vec![
            per_axis("kernel_shape", window.size),
            per_axis("strides", window.stride),
            per_axis("dilations", window.dilation),
            pads(window),
            integer("group", groups as i64),
        ];
        let operator = if kind == Convolution::Transposed { "ConvTranspose" } else { "Conv" };
        let is_single = types[0].rank() <= window.axes + 2;
        is_single.then(|| self.node(operator, &[&data, &kernel], &image_dims(result, window), attributes))
    }

    /// It is a convolution of the data by the cotangent, in which samples and channels change places, and so do the
    /// stride and the dilation.
    pub fn filter_gradient(&self, window: &Window, x: &[Named], result: TensorType) -> Named {
        let exchanged = |x: &Named| self.transpose(&self.with_rank(x, 4), &[1, 0, 2, 3]);
        let attributes = vec![per_axis("strides", window.dilation), per_axis("dilations", window.stride), pads(window)];
        let [width, height, channels, filters, _] = result.shape;
        let dims = [channels, filters, height, width];
        // It may have further taps, where the stride leaves the end of the data out.
        let taps = self.node("Conv", &[&exchanged(&x[1]), &exchanged(&x[0])], &dims, attributes);
        exchanged(&self.node("Slice", &[&taps, &self.list(&[0; 4]), &self.list(&dims)], &dims, Vec::new()))
    }

    /// Runtimes refuse padding as wide as the window.
    pub fn pool(
        &self,
        reduction: Reduction,
        window: &Window,
        x: &Named,
        of: TensorType,
        result: TensorType,
    ) -> Option<Named> {
        let mut attributes =
            vec![per_axis("kernel_shape", window.size), per_axis("strides", window.stride), pads(window)];
        let is_mean = reduction == Reduction::Sum;
        attributes.extend(is_mean.then(|| integer("count_include_pad", (window.axes == 2).into())));
        let suits = (0..2).all(|axis| window.padding[axis].div_ceil(2) < window.size[axis]);
        suits.then(|| {
            let images = self.view(x, &image_dims(of, window));
            self.node(
                if is_mean { "AveragePool" } else { "MaxPool" },
                &[&images],
                &image_dims(result, window),
                attributes,
            )
        })
    }
}
