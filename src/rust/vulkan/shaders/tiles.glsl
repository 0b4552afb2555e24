// The corner of this workgroup's tile, and the number of its matrix. The kernel has `rows` among its parameters.
// Tiles go in bands along m, so that those running together share inputs in the cache.
uvec3 own_tile(uvec2 size) {
    const uint BAND = 16;
    uvec2 tiles = (uvec2(record.rows[0], record.rows[1]) + size - 1) / size;
    uint tile = group() % (tiles.x * tiles.y), band = tile / (BAND * tiles.y) * BAND;
    uint width = min(BAND, tiles.x - band), rest = tile - band * tiles.y;
    return uvec3(size * uvec2(band + rest % width, rest / width), group() / (tiles.x * tiles.y));
}
