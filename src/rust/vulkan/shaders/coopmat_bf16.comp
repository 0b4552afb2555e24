#version 460
// A product of BF16, on KHR cooperative matrices.

#extension GL_EXT_bfloat16 : require
#define ELEMENT bfloat16_t
#include "coopmat.glsl"
