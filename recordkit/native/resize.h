/* An antialiased resize of bytes, with Pillow's arithmetic: across and then down, by weights of 22 bits.
 * The results have four bytes to a pixel. Like loops.h, this trusts its arguments. */

#define PRECISION 22
#define OVERREAD 16 /* Bytes that `across` may read beyond its last tap. */

enum { NEAREST, BILINEAR, BICUBIC };

/* For each new pixel, `count` weights of the old ones from `first` on. `count` is even, and the pixels
 * are padded to a multiple of 8. Two weights share a word of `high` and one of `low`, as AVX2 takes them. */
typedef struct {
    size_t count;
    int32_t *first, *weights;
    int16_t *high, *low;
} Taps;

/* New pixel i has its centre at `start + (i + 0.5) * scale`, among `room` old ones. */
typedef struct {
    double start, scale;
    int64_t room;
    int filter;
} Axis;

static inline size_t padded(size_t count) { return (count + 7) / 8 * 8; }

static inline double weight_at(double x, int filter) {
    x = fabs(x);
    if (filter == BILINEAR) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* Give the old pixels that a new one sees, and return its centre. */
static inline double reach(const Axis *axis, int64_t i, int64_t *first, int64_t *stop) {
    double centre = axis->start + ((double)i + 0.5) * axis->scale;
    double support = axis->filter * (axis->scale < 1 ? 1 : axis->scale);
    *first = (int64_t)(centre - support + 0.5), *stop = (int64_t)(centre + support + 0.5);
    if (*first < 0) *first = 0;
    if (*stop > axis->room) *stop = axis->room;
    return centre;
}

static size_t most_taps(const Axis *axis, int64_t start, size_t count) {
    int64_t most = 1, first, stop;
    for (size_t i = 0; i < count; i++) {
        reach(axis, start + (int64_t)i, &first, &stop);
        if (stop - first > most) most = stop - first;
    }
    return (size_t)(most + most % 2);
}

static size_t taps_bytes(size_t taps, size_t count) { return padded(count) * (4 + 8 * taps); }

/* Lay out in zeroed `memory` the taps of `count` new pixels. Old pixel `origin` is numbered 0. */
static Taps taps_of(const Axis *axis, int64_t start, size_t count, size_t taps, int64_t origin, void *memory) {
    size_t all = padded(count) * taps;
    int32_t *words = memory;
    Taps found = {taps, words, words + padded(count), NULL, NULL};
    found.high = (int16_t *)(found.weights + all), found.low = found.high + all;
    double narrowing = 1 / (axis->scale < 1 ? 1 : axis->scale);
    for (size_t i = 0; i < count; i++) {
        int64_t first, stop;
        double centre = reach(axis, start + (int64_t)i, &first, &stop), sum = 0;
        for (int64_t x = first; x < stop; x++) sum += weight_at(((double)x - centre + 0.5) * narrowing, axis->filter);
        for (int64_t x = first; x < stop; x++) {
            double weight = weight_at(((double)x - centre + 0.5) * narrowing, axis->filter);
            weight = (sum != 0 ? weight / sum : weight) * (1 << PRECISION);
            size_t at = i * taps + (size_t)(x - first);
            int32_t fixed = found.weights[at] = (int32_t)(weight < 0 ? weight - 0.5 : weight + 0.5);
            found.high[at] = (int16_t)(fixed >> 8), found.low[at] = fixed & 255;
        }
        found.first[i] = (int32_t)(first - origin);
    }
    return found;
}

static inline uint8_t rounded(int32_t sum) {
    sum = (sum + (1 << (PRECISION - 1))) >> PRECISION;
    return (uint8_t)(sum < 0 ? 0 : sum > 255 ? 255 : sum);
}

/* Resize two rows to `width` pixels, a multiple of 8. */
static void across_portable(const uint8_t *const rows[2], size_t channels, const Taps *taps, size_t width,
                            uint8_t *const out[2]) {
    for (int row = 0; row < 2; row++)
        for (size_t x = 0; x < width; x++) {
            const uint8_t *from = rows[row] + (size_t)taps->first[x] * channels;
            int32_t sums[4] = {0};
            for (size_t tap = 0; tap < taps->count; tap++)
                for (size_t c = 0; c < 4; c++) sums[c] += from[tap * channels + c] * taps->weights[x * taps->count + tap];
            for (size_t c = 0; c < 4; c++) out[row][4 * x + c] = c < channels ? rounded(sums[c]) : 0;
        }
}

/* Write new row `y` from rows of `size` bytes, a multiple of 32. */
static void down_portable(const uint8_t *rows, size_t size, const Taps *taps, size_t y, uint8_t *out) {
    rows += (size_t)taps->first[y] * size;
    for (size_t at = 0; at < size; at += 32) {
        int32_t sums[32] = {0};
        for (size_t tap = 0; tap < taps->count; tap++)
            for (size_t i = 0; i < 32; i++) sums[i] += rows[tap * size + at + i] * taps->weights[y * taps->count + tap];
        for (size_t i = 0; i < 32; i++) out[at + i] = rounded(sums[i]);
    }
}

#ifdef X86

#define AVX2_INLINE __attribute__((target("avx2"), always_inline)) static inline

AVX2_INLINE __m256i two_weights(const int16_t *weights) {
    int32_t both;
    memcpy(&both, weights, 4);
    return _mm256_set1_epi32(both);
}

AVX2_INLINE __m256i rounded_avx2(__m256i high, __m256i low) {
    return _mm256_srai_epi32(_mm256_add_epi32(_mm256_slli_epi32(high, 8), low), PRECISION);
}

/* Return one new pixel of each row. `pairs` spread the channels of two old pixels side by side. */
AVX2_INLINE __m256i pixel_avx2(const uint8_t *const rows[2], size_t channels, const Taps *taps, size_t count,
                               size_t x, const __m256i pairs[2]) {
    __m256i high = _mm256_setzero_si256(), low = _mm256_set1_epi32(1 << (PRECISION - 1));
    size_t at = (size_t)taps->first[x] * channels;
    for (size_t tap = 0; tap < count; tap += 4, at += 4 * channels) {
        __m256i four = _mm256_loadu2_m128i((const __m128i *)(rows[1] + at), (const __m128i *)(rows[0] + at));
        for (size_t pair = 0; pair < 2 && tap + 2 * pair < count; pair++) {
            __m256i two = _mm256_shuffle_epi8(four, pairs[pair]);
            size_t weight = x * count + tap + 2 * pair;
            high = _mm256_add_epi32(high, _mm256_madd_epi16(two, two_weights(taps->high + weight)));
            low = _mm256_add_epi32(low, _mm256_madd_epi16(two, two_weights(taps->low + weight)));
        }
    }
    return rounded_avx2(high, low);
}

AVX2_INLINE void across_by(const uint8_t *const given[2], size_t channels, Taps taps, size_t count, size_t width,
                           uint8_t *upper, uint8_t *lower, const __m256i pairs[2]) {
    const uint8_t *const rows[2] = {given[0], given[1]};
    for (size_t x = 0; x < width; x += 4) {
        __m256i four[4];
        for (size_t i = 0; i < 4; i++) four[i] = pixel_avx2(rows, channels, &taps, count, x + i, pairs);
        __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(four[0], four[1]), _mm256_packs_epi32(four[2], four[3]));
        _mm256_storeu2_m128i((__m128i *)(lower + 4 * x), (__m128i *)(upper + 4 * x), bytes);
    }
}

__attribute__((target("avx2")))
static void across_avx2(const uint8_t *const rows[2], size_t channels, const Taps *taps, size_t width,
                        uint8_t *const out[2]) {
    __m256i pairs[2];
    for (int pair = 0; pair < 2; pair++) {
        __m128i places = _mm_setr_epi16(0, 0, 1, 1, 2, 2, 3, 3), step = _mm_set1_epi16((short)channels);
        __m128i unused = _mm_cmpgt_epi16(_mm_add_epi16(places, _mm_set1_epi16(1)), step);
        __m128i pixels = _mm_add_epi16(_mm_set1_epi32(1 << 16), _mm_set1_epi16((short)(2 * pair)));
        places = _mm_add_epi16(places, _mm_mullo_epi16(pixels, step));
        pairs[pair] = _mm256_broadcastsi128_si256(_mm_or_si128(_mm_or_si128(places, unused), _mm_set1_epi16(-256)));
    }
    /* With a constant number of taps, the usual cases have no inner loop. */
    if (taps->count == 2) across_by(rows, channels, *taps, 2, width, out[0], out[1], pairs);
    else if (taps->count == 4) across_by(rows, channels, *taps, 4, width, out[0], out[1], pairs);
    else if (taps->count == 6) across_by(rows, channels, *taps, 6, width, out[0], out[1], pairs);
    else across_by(rows, channels, *taps, taps->count, width, out[0], out[1], pairs);
}

AVX2_INLINE void down_by(const uint8_t *rows, size_t size, const int16_t *highs, const int16_t *lows, size_t count,
                         uint8_t *out) {
    __m256i zero = _mm256_setzero_si256();
    for (size_t at = 0; at < size; at += 32) {
        __m256i high[4], low[4];
        for (int i = 0; i < 4; i++) high[i] = zero, low[i] = _mm256_set1_epi32(1 << (PRECISION - 1));
        for (size_t tap = 0; tap < count; tap += 2) {
            __m256i a = _mm256_loadu_si256((const __m256i *)(rows + tap * size + at));
            __m256i b = _mm256_loadu_si256((const __m256i *)(rows + (tap + 1) * size + at));
            __m256i halves[2] = {_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)};
            for (int i = 0; i < 4; i++) {
                __m256i two = i % 2 ? _mm256_unpackhi_epi8(halves[i / 2], zero) : _mm256_unpacklo_epi8(halves[i / 2], zero);
                high[i] = _mm256_add_epi32(high[i], _mm256_madd_epi16(two, two_weights(highs + tap)));
                low[i] = _mm256_add_epi32(low[i], _mm256_madd_epi16(two, two_weights(lows + tap)));
            }
        }
        __m256i left = _mm256_packs_epi32(rounded_avx2(high[0], low[0]), rounded_avx2(high[1], low[1]));
        __m256i right = _mm256_packs_epi32(rounded_avx2(high[2], low[2]), rounded_avx2(high[3], low[3]));
        _mm256_storeu_si256((__m256i *)(out + at), _mm256_packus_epi16(left, right));
    }
}

__attribute__((target("avx2")))
static void down_avx2(const uint8_t *rows, size_t size, const Taps *taps, size_t y, uint8_t *out) {
    const int16_t *highs = taps->high + y * taps->count, *lows = taps->low + y * taps->count;
    rows += (size_t)taps->first[y] * size;
    if (taps->count == 2) down_by(rows, size, highs, lows, 2, out);
    else if (taps->count == 4) down_by(rows, size, highs, lows, 4, out);
    else down_by(rows, size, highs, lows, taps->count, out);
}

#endif
