#version 460
// Attention with keys and values of BF16, and its gradients, on KHR cooperative matrices.

#extension GL_EXT_bfloat16 : require
#define ELEMENT bfloat16_t
#include "coopmat_attention.glsl"
