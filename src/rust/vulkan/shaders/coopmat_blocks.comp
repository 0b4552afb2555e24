#version 460
// A product whose first input is quantised, on KHR cooperative matrices.

#define ELEMENT float16_t
#define BLOCKS
#include "coopmat.glsl"
