#version 460
// A product of quantised rows with a few others, which are rounded to bytes.

#extension GL_EXT_integer_dot_product : require
#define BYTES
#include "dot_blocks.glsl"
