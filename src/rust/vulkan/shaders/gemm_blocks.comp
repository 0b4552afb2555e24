#version 460
// The tiled product whose first input is quantised.

#define FIRST_BLOCK_ID 20
#include "gemm.glsl"
