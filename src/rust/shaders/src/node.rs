//! A user's shader as a node of a graph. It binds the inputs in order, and then the result.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ggmlrs_runtime::{Custom, DType, Layout, Result, ensure, lock};
use ggmlrs_vulkan::raw::{Allocation, Core, CustomDispatch, CustomShader, custom_kernel};

use crate::manager::Settings;
use crate::pipeline::{Call, Pipeline};
use crate::reflect::Shader;
use crate::scalar::Scalar;

struct GraphShader {
    shader: Shader,
    groups: [usize; 3],
    push: Vec<u8>,
    /// For the devices that it has been planned on.
    pipelines: Mutex<Vec<Arc<Pipeline>>>,
}

/// The kernel of a node with inputs of these types.
///
/// By default there is an invocation for each element of the result: all along x or, if the shader's workgroups have
/// more axes, along x and y for its first two axes and along z for the rest.
pub fn shader_kernel(inputs: &[DType], result: &Layout, settings: &Settings) -> Result<Custom> {
    let shader = Shader::new(settings.spirv, settings.spec_constants)?;
    let scalar = |dtype: DType| match dtype {
        DType::F32 | DType::F16 | DType::F64 => Some(Scalar::Float(dtype.size())),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => Some(Scalar::Signed(dtype.size())),
        DType::BF16 | DType::Bool | DType::U8 | DType::Quantised(_) => None,
    };
    let types: Vec<_> = inputs.iter().copied().chain([result.dtype]).map(scalar).collect();
    shader.check_tensors(&types, &format!("it is given {}: the `inputs`, and then the result", types.len()))?;
    for (&number, binding) in shader.bindings.range(..inputs.len() as u32) {
        ensure!(
            !binding.written,
            Argument,
            "the shader writes to binding {number}, an input. It may write only to its last."
        );
    }
    let invocations = match shader.local_size {
        [_, 1, 1] => [result.elements(), 1, 1],
        _ => [result.shape[0], result.shape[1], result.shape[2..].iter().product()],
    };
    let covering = std::array::from_fn(|axis| invocations[axis].div_ceil(shader.local_size[axis].max(1) as usize));
    let groups = settings.workgroup.unwrap_or(covering);
    let push = shader.pack_push_constants(settings.push_constants)?;
    Ok(custom_kernel(GraphShader { shader, groups, push, pipelines: Mutex::default() }))
}

impl CustomShader for GraphShader {
    fn bind(&self, core: &Arc<Core>, buffers: &[(&Allocation, Range<usize>)]) -> Result<Box<dyn CustomDispatch>> {
        let mut pipelines = lock(&self.pipelines);
        let pipeline = match pipelines.iter().find(|pipeline| pipeline.is_on(core)) {
            Some(pipeline) => pipeline.clone(),
            None => {
                let pipeline = Pipeline::new(core, &self.shader, buffers.len())?;
                pipelines.push(pipeline.clone());
                pipeline
            }
        };
        Ok(Box::new(Call::new(pipeline, buffers, self.groups, self.push.clone())?))
    }
}
