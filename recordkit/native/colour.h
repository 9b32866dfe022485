/* The adjustments of ColorJitter, in place on pixels of four bytes. The compiler vectorizes them.
 * transforms/one_picture.py has the same arithmetic. */

enum { BRIGHTNESS, CONTRAST, SATURATION, HUE };

#define COLOUR_INLINE __attribute__((always_inline)) static inline

COLOUR_INLINE int32_t channel_of(uint32_t pixel, int channel) { return pixel >> 8 * channel & 255; }

COLOUR_INLINE int32_t luma(uint32_t pixel) {
    return (19595 * channel_of(pixel, 0) + 38470 * channel_of(pixel, 1) + 7471 * channel_of(pixel, 2) + 32768) >> 16;
}

COLOUR_INLINE float within(float value, float most) {
    value = value > 0 ? value : 0;
    return value < most ? value : most;
}

COLOUR_INLINE uint32_t blended(uint32_t pixel, float grey, float factor) {
    uint32_t result = 0;
    for (int c = 0; c < 3; c++)
        result |= (uint32_t)(int32_t)within(grey + factor * ((float)channel_of(pixel, c) - grey), 255) << 8 * c;
    return result;
}

/* `sixths` is the turn, from 6 to 12. */
COLOUR_INLINE uint32_t turned(uint32_t pixel, float sixths) {
    float r = (float)channel_of(pixel, 0), g = (float)channel_of(pixel, 1), b = (float)channel_of(pixel, 2);
    float most = r > g ? r : g, least = r < g ? r : g;
    most = most > b ? most : b, least = least < b ? least : b;
    float spread = most - least, rise = most == r ? g - b : most == g ? b - r : r - g;
    float hue = (most == r ? 0.f : most == g ? 2.f : 4.f) + rise / (spread > 0 ? spread : 1) + sixths;
    uint32_t result = 0;
    for (int c = 0; c < 3; c++) {
        float k = hue + (float)(5 - 2 * c);
        k -= 6 * (float)(int32_t)(k / 6);
        result |= (uint32_t)(int32_t)(most - spread * within(k < 4 - k ? k : 4 - k, 1) + 0.5f) << 8 * c;
    }
    return result;
}

COLOUR_INLINE void adjust(uint32_t *pixels, size_t count, int64_t what, double given) {
    float factor = (float)given;
    if (what == HUE) {
        float sixths = (float)(6 * given + (given < 0 ? 12 : 6));
        for (size_t i = 0; i < count; i++) pixels[i] = turned(pixels[i], sixths);
    } else if (what == SATURATION) {
        for (size_t i = 0; i < count; i++) pixels[i] = blended(pixels[i], (float)luma(pixels[i]), factor);
    } else {
        int64_t sum = 0;
        for (size_t i = 0; what == CONTRAST && i < count; i++) sum += luma(pixels[i]);
        float grey = (float)floor((double)sum / (double)count + 0.5);
        for (size_t i = 0; i < count; i++) pixels[i] = blended(pixels[i], grey, factor);
    }
}

static void adjust_portable(uint32_t *pixels, size_t count, int64_t what, double factor) {
    adjust(pixels, count, what, factor);
}

#ifdef X86
__attribute__((target("avx2")))
static void adjust_avx2(uint32_t *pixels, size_t count, int64_t what, double factor) {
    adjust(pixels, count, what, factor);
}
#endif
