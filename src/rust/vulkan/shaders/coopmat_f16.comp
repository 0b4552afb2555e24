#version 460
// A product of F16, on KHR cooperative matrices.

#define ELEMENT float16_t
#include "coopmat.glsl"
