/* The inner loops, once for each instruction set. They trust their arguments: kernels.c checks. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GNUC__)
#define X86 1
#include <immintrin.h>
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#endif

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernels need a little-endian machine. recordkit works without them."
#endif

/* A CRC instruction takes three cycles, and one can start every cycle: keep several under way. */
#define LANES 4
#define POLYNOMIAL 0x82F63B78u

typedef struct {
    const char *name;
    /* Advance each CRC32C register over `size` bytes of its own. */
    void (*crc)(const uint8_t *const data[LANES], size_t size, uint32_t registers[LANES]);
    /* Write `count` floats, at any alignment. With `stream`, they bypass the cache. */
    void (*bytes_to_floats)(const uint8_t *bytes, size_t count, uint8_t *out, int stream);
    void (*bits_to_floats)(const uint8_t *packed, size_t count, uint8_t *out, int stream);
} Loops;

static uint32_t crc_table[8][256];
static float bit_table[256][8];

static void fill_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
            bit_table[byte][bit] = (float)(byte >> (7 - bit) & 1);
        }
        crc_table[0][byte] = crc;
    }
    for (int later = 1; later < 8; later++)
        for (int byte = 0; byte < 256; byte++) {
            uint32_t crc = crc_table[later - 1][byte];
            crc_table[later][byte] = crc >> 8 ^ crc_table[0][crc & 0xFF];
        }
}

static inline uint64_t word_at(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

static inline uint32_t crc_byte(uint32_t crc, uint8_t byte) {
    return crc >> 8 ^ crc_table[0][(crc ^ byte) & 0xFF];
}

static inline uint32_t crc_word(uint32_t crc, uint64_t word) {
#ifdef __ARM_FEATURE_CRC32
    return __crc32cd(crc, word);
#else
    uint32_t next = 0;
    word ^= crc;
    for (int i = 0; i < 8; i++) next ^= crc_table[7 - i][word >> 8 * i & 0xFF];
    return next;
#endif
}

#define CRC_LOOP(REGISTER, STEP_WORD, STEP_BYTE)                                        \
    const uint8_t *p = data[0], *q = data[1], *r = data[2], *s = data[3];               \
    REGISTER a = registers[0], b = registers[1], c = registers[2], d = registers[3];    \
    size_t at = 0;                                                                      \
    for (; at + 8 <= size; at += 8) {                                                   \
        a = STEP_WORD(a, word_at(p + at)), b = STEP_WORD(b, word_at(q + at));           \
        c = STEP_WORD(c, word_at(r + at)), d = STEP_WORD(d, word_at(s + at));           \
    }                                                                                   \
    for (; at < size; at++) {                                                           \
        a = STEP_BYTE((uint32_t)a, p[at]), b = STEP_BYTE((uint32_t)b, q[at]);           \
        c = STEP_BYTE((uint32_t)c, r[at]), d = STEP_BYTE((uint32_t)d, s[at]);           \
    }                                                                                   \
    registers[0] = (uint32_t)a, registers[1] = (uint32_t)b;                             \
    registers[2] = (uint32_t)c, registers[3] = (uint32_t)d;

static void crc_portable(const uint8_t *const data[LANES], size_t size, uint32_t registers[LANES]) {
    CRC_LOOP(uint32_t, crc_word, crc_byte)
}

static void bytes_portable(const uint8_t *bytes, size_t count, uint8_t *out, int stream) {
    (void)stream;
    for (size_t i = 0; i < count; i++) {
        float value = bytes[i];
        memcpy(out + 4 * i, &value, 4);
    }
}

static void bits_portable(const uint8_t *packed, size_t count, uint8_t *out, int stream) {
    (void)stream;
    for (size_t i = 0; i < count / 8; i++) memcpy(out + 32 * i, bit_table[packed[i]], 32);
    if (count % 8) memcpy(out + count / 8 * 32, bit_table[packed[count / 8]], count % 8 * 4);
}

#ifdef X86

__attribute__((target("sse4.2")))
static void crc_sse42(const uint8_t *const data[LANES], size_t size, uint32_t registers[LANES]) {
    CRC_LOOP(uint64_t, _mm_crc32_u64, _mm_crc32_u8)
}

/* A streaming store needs an address that is a multiple of 32. Count the floats before the first. */
static inline size_t unaligned_floats(const uint8_t *out, size_t count) {
    size_t floats = -(uintptr_t)out % 32 / 4;
    return floats < count ? floats : count;
}

__attribute__((target("avx2")))
static void bytes_avx2(const uint8_t *bytes, size_t count, uint8_t *out, int stream) {
    stream = stream && (uintptr_t)out % 4 == 0;
    size_t i = stream ? unaligned_floats(out, count) : 0;
    bytes_portable(bytes, i, out, 0);
    for (; i + 8 <= count; i += 8) {
        __m128i eight = _mm_cvtsi64_si128((long long)word_at(bytes + i));
        __m256 floats = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(eight));
        if (stream) _mm256_stream_ps((float *)(out + 4 * i), floats);
        else _mm256_storeu_ps((float *)(out + 4 * i), floats);
    }
    bytes_portable(bytes + i, count - i, out + 4 * i, 0);
}

__attribute__((target("avx2")))
static void bits_avx2(const uint8_t *packed, size_t count, uint8_t *out, int stream) {
    stream = stream && (uintptr_t)out % 4 == 0;
    size_t skipped = stream ? unaligned_floats(out, count) : 0, i = skipped;
    bits_portable(packed, skipped, out, 0);
    /* Where the aligned floats begin inside a byte, each eight of them span two bytes. */
    for (; i + 8 <= count; i += 8) {
        unsigned byte = packed[i / 8];
        if (skipped) byte = (byte << 8 | packed[i / 8 + 1]) >> (8 - skipped) & 0xFF;
        __m256 floats = _mm256_loadu_ps(bit_table[byte]);
        if (stream) _mm256_stream_ps((float *)(out + 4 * i), floats);
        else _mm256_storeu_ps((float *)(out + 4 * i), floats);
    }
    for (; i < count; i++) memcpy(out + 4 * i, &bit_table[packed[i / 8]][i % 8], 4);
}

#endif

/* Slowest first. */
static const Loops LOOPS[] = {
    {"portable", crc_portable, bytes_portable, bits_portable},
#ifdef X86
    {"sse4.2", crc_sse42, bytes_portable, bits_portable},
    {"avx2", crc_sse42, bytes_avx2, bits_avx2},
#endif
};

/* Return how many of LOOPS this processor can run. */
static int usable_loops(void) {
#ifdef X86
    __builtin_cpu_init();
    if (__builtin_cpu_supports("sse4.2")) return __builtin_cpu_supports("avx2") ? 3 : 2;
#endif
    return 1;
}

/* Make streaming stores visible to other threads. */
static inline void finish_streaming(void) {
#ifdef X86
    _mm_sfence();
#endif
}
