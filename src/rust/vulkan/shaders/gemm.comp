#version 460
// The tiled product of floats.

#include "gemm.glsl"
