// What every kernel starts with: its record, and the walk over its operands. Operand 0 is the output.
// A kernel defines PARAMETERS, its own 32-bit fields, before including this. Its constants have ids from 8.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_spirv_intrinsics : require

// SignedZeroInfNanPreserve for 32-bit floats. GLSL can state it only once, so `tools/shaders` adds it for doubles.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#ifdef SIZED_GROUPS
layout(local_size_x_id = 8) in;
const uint GROUP_SIZE = gl_WorkGroupSize.x;
#else
const uint GROUP_SIZE = 256;
layout(local_size_x = 256) in;
#endif

layout(constant_id = 0) const uint TYPE_0 = 0;
layout(constant_id = 1) const uint TYPE_1 = 0;
layout(constant_id = 2) const uint TYPE_2 = 0;
layout(constant_id = 3) const uint TYPE_3 = 0;
layout(constant_id = 4) const uint TYPE_4 = 0;
layout(constant_id = 5) const uint TYPE_5 = 0;
layout(constant_id = 6) const uint TYPE_6 = 0;
layout(constant_id = 7) const uint AXES = 1;

// Strides count elements.
struct Axis {
    uint extent;
    uint strides[MAX_OPERANDS];
};

layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Record {
    uvec2 addresses[MAX_OPERANDS];
    PARAMETERS
#ifdef FIRST_EXTRA
    uint extra_strides[2 * MAX_EXTRAS];
    float scalars[2 * MAX_INSTRUCTIONS];
#endif
    Axis axes[];
};

layout(push_constant) uniform Push {
    Record record;
    uint first_group;
};

// A dispatch may be launched in slices.
uint group() {
    return first_group + gl_WorkGroupID.x;
}

// An operand's element at a position of the walk. Compilers share the divisions among operands.
uint locate(uint operand, uint position) {
    uint index = 0;
    [[unroll]] for (uint axis = 0; axis + 1 < AXES; ++axis) {
        uint extent = record.axes[axis].extent, rest = position / extent;
        index += (position - rest * extent) * record.axes[axis].strides[operand];
        position = rest;
    }
    return index + position * record.axes[AXES - 1].strides[operand];
}

#include "elements.glsl"
