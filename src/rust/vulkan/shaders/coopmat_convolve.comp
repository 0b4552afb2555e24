#version 460
// A convolution in F16, on KHR cooperative matrices.

#define ELEMENT float16_t
#define PATCHES
#include "coopmat.glsl"
