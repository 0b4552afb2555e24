// How workgroups and their invocations divide the result of a product.

// The corner of this workgroup's tile among these rows, and the number of its matrix.
// Tiles go in bands along m, so that those running together share inputs in the cache.
uvec3 own_tile(uvec2 size, uvec2 rows) {
    const uint BAND = 16;
    uvec2 tiles = (rows + size - 1) / size;
    uint tile = group() % (tiles.x * tiles.y), band = tile / (BAND * tiles.y) * BAND;
    uint width = min(BAND, tiles.x - band), rest = tile - band * tiles.y;
    return uvec3(size * uvec2(band + rest % width, rest / width), group() / (tiles.x * tiles.y));
}

// This invocation's place in a grid that is a multiple of 8 across. 32 neighbours cover 8 x 4 places, and each four of
// those 2 x 2, which takes the fewest reads of shared memory.
uvec2 own_place(uint across) {
    uint self = gl_LocalInvocationID.x, cluster = self / 32;
    return uvec2(self / 2 % 8 + cluster % (across / 8) * 8, self % 2 + self / 16 % 2 * 2 + cluster / (across / 8) * 4);
}
