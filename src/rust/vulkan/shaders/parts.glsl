// The first parameters of a kernel that computes `batches` matrices of sums by tiles. `tiles.rs` fills them in.
//
// A sum is cut into parts of `part_len`, each with an output of its own. A dispatch does the stretch from `start` to
// `end` of each part, and adds to the output unless that is the first.

#define TILE_PARAMETERS uint rows[2], depth, batches, part_len, start, end;
#define ROWS uvec2(record.rows[0], record.rows[1])
// The first `k` of a part in this dispatch, and the one after its last.
#define STRETCH_OF(part) min((part) * record.part_len + uvec2(record.start, record.end), record.depth)
// Where the output of a part begins.
#define OUTPUT_OF(part) ((part) * record.batches * record.rows[0] * record.rows[1])

// The further ones of a kernel that includes `patches.glsl`.
#define PATCH_PARAMETERS uint taps, width, extents[2], strides[4], steps[2], paddings[2];
