#version 460
// A convolution in BF16, on KHR cooperative matrices.

#extension GL_EXT_bfloat16 : require
#define ELEMENT bfloat16_t
#define PATCHES
#include "coopmat.glsl"
