#version 460
// A product of quantised rows with a few others, in F32.

#include "dot_blocks.glsl"
