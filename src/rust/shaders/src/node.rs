//! A user's shader as a node of a graph. It binds the inputs in order, and then the result.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ggmlrs_runtime::{Custom, DType, Layout, Result, ensure, lock};
use ggmlrs_vulkan::raw::{Allocation, Core, CustomDispatch, CustomShader, custom_kernel};

use crate::pipeline::{Call, Pipeline, Resource};
use crate::reflect::{Constants, Shader};
use crate::scalar::Scalar;

const MAX_REMEMBERED: usize = 16;

struct Program {
    shader: Shader,
    /// For the devices that it has been planned on.
    pipelines: Mutex<Vec<Arc<Pipeline>>>,
}

#[derive(Clone, PartialEq)]
struct Launch {
    groups: [usize; 3],
    push: Vec<u8>,
}

struct Kernel(Arc<Program>, Launch);

/// A shader with its specialisation constants, which is compiled once for all its nodes.
pub struct GraphShader {
    program: Arc<Program>,
    /// The last few kernels. Graphs share a plan only if they have the very same.
    remembered: Mutex<VecDeque<(Launch, Custom)>>,
}

impl GraphShader {
    pub fn new(spirv: &[u8], spec_constants: &Constants) -> Result<Self> {
        let shader = Shader::new(spirv, spec_constants)?;
        shader.check_images(|_| None)?;
        Ok(Self { program: Arc::new(Program { shader, pipelines: Mutex::default() }), remembered: Mutex::default() })
    }

    /// The type of a tensor that suits a binding. One of mixed types is taken for floats.
    pub fn dtype_of(&self, binding: usize) -> DType {
        match self.program.shader.bindings.get(&(binding as u32)).and_then(|binding| binding.element) {
            Some(Scalar::Float(2)) => DType::F16,
            Some(Scalar::Float(8)) => DType::F64,
            Some(Scalar::Float(_)) | None => DType::F32,
            Some(Scalar::Signed(1) | Scalar::Unsigned(1)) => DType::I8,
            Some(Scalar::Signed(2) | Scalar::Unsigned(2)) => DType::I16,
            Some(Scalar::Signed(8) | Scalar::Unsigned(8)) => DType::I64,
            Some(_) => DType::I32,
        }
    }

    /// For a binding of integers, the least that it holds and their number.
    pub fn integers_of(&self, binding: usize) -> Option<[f64; 2]> {
        let count = |bytes: usize| 256f64.powi(bytes as i32);
        match self.program.shader.bindings.get(&(binding as u32))?.element? {
            Scalar::Signed(bytes) => Some([-count(bytes) / 2.0, count(bytes)]),
            Scalar::Unsigned(bytes) => Some([0.0, count(bytes)]),
            Scalar::Float(_) | Scalar::Bool => None,
        }
    }

    /// The kernel of a node with inputs of these types.
    ///
    /// By default there is an invocation for each element of the result: all along x or, if the shader's workgroups
    /// have more axes, along x and y for its first two axes and along z for the rest.
    pub fn kernel(
        &self,
        inputs: &[DType],
        result: &Layout,
        groups: Option<[usize; 3]>,
        push: &Constants,
    ) -> Result<Custom> {
        let shader = &self.program.shader;
        let scalar = |dtype: DType| match dtype {
            DType::F32 | DType::F16 | DType::F64 => Some(Scalar::Float(dtype.size())),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => Some(Scalar::Signed(dtype.size())),
            DType::BF16 | DType::Bool | DType::U8 | DType::Quantised(_) => None,
        };
        let types: Vec<_> = inputs.iter().copied().chain([result.dtype]).map(scalar).collect();
        shader.check_tensors(&types, &format!("it is given {}: the inputs, and then the result", types.len()))?;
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
        let launch = Launch { groups: groups.unwrap_or(covering), push: shader.pack_push_constants(push)? };

        let mut remembered = lock(&self.remembered);
        if let Some((_, kernel)) = remembered.iter().find(|(known, _)| *known == launch) {
            return Ok(kernel.clone());
        }
        let kernel = custom_kernel(Kernel(self.program.clone(), launch.clone()));
        remembered.push_front((launch, kernel.clone()));
        remembered.truncate(MAX_REMEMBERED);
        Ok(kernel)
    }
}

impl CustomShader for Kernel {
    fn bind(&self, core: &Arc<Core>, buffers: &[(&Allocation, Range<usize>)]) -> Result<Box<dyn CustomDispatch>> {
        let Self(program, launch) = self;
        let resources =
            Vec::from_iter(buffers.iter().map(|(allocation, bytes)| Resource::Buffer(allocation, bytes.clone())));
        let mut pipelines = lock(&program.pipelines);
        let pipeline = match pipelines.iter().find(|pipeline| pipeline.is_on(core)) {
            Some(pipeline) => pipeline.clone(),
            None => {
                let pipeline = Pipeline::new(core, &program.shader, &resources)?;
                pipelines.push(pipeline.clone());
                pipeline
            }
        };
        Ok(Box::new(Call::new(pipeline, &resources, launch.groups, launch.push.clone())?))
    }
}
