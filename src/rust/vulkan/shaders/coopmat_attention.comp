#version 460
// Attention with keys and values of F16, on KHR cooperative matrices.

#define ELEMENT float16_t
#include "coopmat_attention.glsl"
