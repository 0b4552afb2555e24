#version 460
// A pass of a radix sort, which orders entries by one byte of their keys and keeps the order of ties. An entry is a
// position and half of its key. The operands are the output, the rows, the entries so far, the counts and
// perhaps the sorted values.
//
// COUNT has a workgroup for each tile of a row, and counts its digits. SCAN has one for each digit of a row, and sums
// its counts over the earlier tiles, with the total last. SCATTER sorts each tile, and so writes whole runs of entries.

#define PARAMETERS uint len, tiles, strides[2];
#include "record.glsl"
#include "keys.glsl"

const uint COUNT = 0, SCAN = 1, SCATTER = 2;
layout(constant_id = 8) const uint STAGE = COUNT;
layout(constant_id = 9) const uint PASS = 0;
layout(constant_id = 10) const bool DESCENDING = false;

layout(constant_id = 11) const bool HAS_VALUES = false;

const uint OWN = 16, TILE = OWN * GROUP_SIZE, DIGITS = 256;

#define SELF gl_LocalInvocationID.x
// The extra words spread over the banks what invocations read side by side.
#define WORD(index) words[(index) + (index) / OWN]
#define COUNTER(index) counters[(index) + (index) / 32]
#define STORED_COUNT(digit, tile) \
    Bits32(address_of(OPERAND(3), locate(3, row) + (digit) * (record.tiles + 1) + (tile))).bits

shared uint words[TILE + GROUP_SIZE], counters[8 * GROUP_SIZE + GROUP_SIZE / 4], starts[DIGITS],
    shares[GROUP_SIZE + 16];

uint row;

// The passes of a double begin with the low half of its key.
uvec2 entry_at(uint index) {
    uvec2 entry = uvec2(min(index, record.len - 1), 0);
    if (PASS > 0) entry = Bits64(address_of(OPERAND(2), locate(2, row) + entry.x)).bits;
    if (PASS % 4 != 0) return entry;
    uvec2 key = key_of(TYPE_1, load_element(OPERAND(1), locate(1, row) + entry.x * record.strides[1]), DESCENDING);
    return uvec2(entry.x, TYPE_1 == TYPE_F64 && PASS == 0 ? key.x : key.y);
}

uint digit_of(uvec2 entry) {
    return entry.y >> PASS % 4 * 8 & 255;
}

// The bits of an element of F32 or I32. Its key has them, but for the sign of a zero and the kind of a NaN.
uint value_of(uvec2 entry) {
    const uint SIGN = 0x80000000u;
    uint rising = DESCENDING ? ~entry.y : entry.y;
    if (TYPE_1 == TYPE_I32) return rising ^ SIGN;
    if (rising != SIGN && entry.y != LAST_KEY.y) return rising > SIGN ? rising ^ SIGN : ~rising;
    return load_bits(OPERAND(1), locate(1, row) + entry.x * record.strides[1]);
}

// Of the values of the earlier invocations, and of all.
uint earlier_sum(uint value, out uint total) {
    shares[SELF] = value;
    barrier();
    uint sum = 0;
    [[unroll]] for (uint other = 0; other < 15; ++other) sum += other < SELF % 16 ? shares[SELF / 16 * 16 + other] : 0;
    if (SELF % 16 == 15) shares[GROUP_SIZE + SELF / 16] = sum + value;
    barrier();
    total = 0;
    [[unroll]] for (uint other = 0; other < 16; ++other) {
        if (other == SELF / 16) sum += total;
        total += shares[GROUP_SIZE + other];
    }
    return sum;
}

void count(uint tile) {
    uint digits[OWN];
    [[unroll]] for (uint i = 0; i < OWN; ++i) digits[i] = digit_of(entry_at(tile * TILE + i * GROUP_SIZE + SELF));
    starts[SELF] = 0;
    barrier();
    [[unroll]] for (uint i = 0; i < OWN; ++i) {
        if (tile * TILE + i * GROUP_SIZE + SELF < record.len) atomicAdd(starts[digits[i]], 1);
    }
    barrier();
    STORED_COUNT(SELF, tile) = starts[SELF];
}

void scan(uint digit) {
    uint before = 0, total;
    for (uint first = 0; first <= record.tiles; first += GROUP_SIZE) {
        uint tile = first + SELF, sum = earlier_sum(tile < record.tiles ? STORED_COUNT(digit, tile) : 0, total);
        if (tile <= record.tiles) STORED_COUNT(digit, tile) = before + sum;
        before += total;
    }
}

// Orders the words by four of their bits. An invocation counts its own 16 in a column of counters, two to a word.
void sort_words(uint shift) {
    uint own[OWN], ranks[OWN];
    [[unroll]] for (uint i = 0; i < 8; ++i) COUNTER(i * GROUP_SIZE + SELF) = 0;
    [[unroll]] for (uint i = 0; i < OWN; ++i) own[i] = WORD(OWN * SELF + i);
#define COUNTER_OF(word) COUNTER((word >> shift & 7) * GROUP_SIZE + SELF)
#define HALF_OF(word) ((word >> shift & 8) * 2)
    [[unroll]] for (uint i = 0; i < OWN; ++i) {
        ranks[i] = COUNTER_OF(own[i]);
        COUNTER_OF(own[i]) = ranks[i] + (1u << HALF_OF(own[i]));
    }
    barrier();
    uint counts[8], sum = 0, total;
    [[unroll]] for (uint i = 0; i < 8; ++i) sum += counts[i] = COUNTER(8 * SELF + i);
    sum = earlier_sum(sum, total);
    // The digits of the high halves come after all of the low ones.
    sum += total << 16;
    [[unroll]] for (uint i = 0; i < 8; ++i) COUNTER(8 * SELF + i) = sum, sum += counts[i];
    barrier();
    [[unroll]] for (uint i = 0; i < OWN; ++i) ranks[i] = ranks[i] + COUNTER_OF(own[i]) >> HALF_OF(own[i]) & 0xFFFF;
    [[unroll]] for (uint i = 0; i < OWN; ++i) WORD(ranks[i]) = own[i];
    barrier();
}

// A word is an entry's digit above its place in the tile. Places past the end of the row stay last.
void scatter(uint tile) {
    uvec2 entries[OWN];
    uint len = min(TILE, record.len - tile * TILE), sorted[OWN], total;
    [[unroll]] for (uint i = 0; i < OWN; ++i) entries[i] = entry_at(tile * TILE + i * GROUP_SIZE + SELF);
    [[unroll]] for (uint i = 0; i < OWN; ++i) {
        uint place = i * GROUP_SIZE + SELF;
        WORD(place) = (place < len ? digit_of(entries[i]) : DIGITS - 1) << 12 | place;
    }
    starts[SELF] = STORED_COUNT(SELF, tile) + earlier_sum(STORED_COUNT(SELF, record.tiles), total);
    sort_words(12);
    sort_words(16);

    // The first word of each digit makes its start one for the ranks in the tile.
    [[unroll]] for (uint i = 0; i < OWN; ++i) {
        uint rank = i * GROUP_SIZE + SELF, before = max(rank, 1) - 1;
        sorted[i] = WORD(rank);
        if (rank > 0 && WORD(before) >> 12 != sorted[i] >> 12) starts[sorted[i] >> 12] -= rank;
    }
    [[unroll]] for (uint part = 0; part < (TYPE_0 == TYPE_I64 || HAS_VALUES ? 2 : 1); ++part) {
        barrier();
        [[unroll]] for (uint i = 0; i < OWN; ++i) words[i * GROUP_SIZE + SELF] = entries[i][part];
        barrier();
        [[unroll]] for (uint i = 0; i < OWN; ++i) entries[i][part] = words[sorted[i] % TILE];
    }
    [[unroll]] for (uint i = 0; i < OWN; ++i) {
        uint rank = i * GROUP_SIZE + SELF, place = starts[sorted[i] >> 12] + rank;
        uint to = locate(0, row) + place * record.strides[0];
        if (rank >= len) continue;
        if (HAS_VALUES) store_bits(OPERAND(4), locate(4, row) + place, value_of(entries[i]));
        if (TYPE_0 == TYPE_I64) Bits64(address_of(OPERAND(0), to)).bits = entries[i];
        else store_bits(OPERAND(0), to, entries[i].x);
    }
}

void main() {
    uint groups = STAGE == SCAN ? DIGITS : record.tiles;
    row = group() / groups;
    if (STAGE == COUNT) count(group() % groups);
    if (STAGE == SCAN) scan(group() % groups);
    if (STAGE == SCATTER) scatter(group() % groups);
}
