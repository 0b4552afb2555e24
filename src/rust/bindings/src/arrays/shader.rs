//! Users' shaders as functions of arrays.

use extendr_api::Robj;
use ggmlrs_runtime::Layout;
use ggmlrs_shaders::GraphShader;

use super::object;
use super::session::session;
use super::traces::arrays;
use crate::argument::Argument;
use crate::guard::guard;
use crate::handle::{Handle, wrap};
use crate::operators::shape_in;
use crate::routines::routines;
use crate::shaders::{bytes, constants, groups};

impl Handle for GraphShader {
    const KIND: &'static str = "shader";

    fn describe(&self) -> String {
        "for arrays".into()
    }
}

fn rs_array_shader_new(spirv: &Robj, spec_constants: &Robj) -> Robj {
    guard(|| GraphShader::new(bytes(spirv)?, &constants(spec_constants, "spec_constants")?).map(wrap::<GraphShader>))
}

/// See [`GraphShader::integers_of`]. It is empty for other bindings.
fn rs_array_shader_integers(shader: &Robj, binding: &Robj) -> Robj {
    guard(|| {
        let integers = shader.handle::<GraphShader>("shader")?.integers_of(binding.size("binding")?);
        Ok(Vec::from_iter(integers.into_iter().flatten()))
    })
}

/// It runs on the device of the first input.
fn rs_array_shader(shader: &Robj, inputs: &Robj, dims: &Robj, workgroup: &Robj, push_constants: &Robj) -> Robj {
    guard(|| {
        let (shader, inputs) = (shader.handle::<GraphShader>("shader")?, arrays(inputs, "...")?);
        let types = Vec::from_iter((0..inputs.len()).map(|binding| shader.dtype_of(binding)));
        let result = Layout::new(shader.dtype_of(inputs.len()), shape_in(dims, "dim")?)?;
        let kernel =
            shader.kernel(&types, &result, groups(workgroup)?, &constants(push_constants, "push_constants")?)?;
        let backend = inputs[0].backend().clone();
        let typed = Vec::from_iter(inputs.into_iter().zip(types));
        session().shader(kernel, &typed, (result.dtype, result.shape), &backend).map(object::wrap)
    })
}

routines! {
    get_shader_metadata;
    rs_array_shader_new(spirv, spec_constants);
    rs_array_shader_integers(shader, binding);
    rs_array_shader(shader, inputs, dims, workgroup, push_constants);
}
