/* How the kernels reach the JPEG extension, which may not be built: through the capsule `_jpeg.DECODER`.
 * None of these functions needs the GIL. A decoder serves one thread, and keeps its buffers. */

#include <stddef.h>
#include <stdint.h>

#define DECODER_CAPSULE "recordkit.native._jpeg.DECODER"

/* A box of the image divided by `shrink`, which is 1, 2, 4 or 8. `channels` is the file's: 1 or 3. */
typedef struct {
    int shrink, top, left, height, width, channels;
} Window;

typedef struct {
    void *(*open)(void); /* NULL if there is no memory. */
    /* Return the window's first pixel, and set `stride` to the bytes from one row to the next. The pixels
     * last until the next call. Return NULL after any complaint, or if the file has no such window. */
    const uint8_t *(*window)(void *decoder, const uint8_t *file, size_t size, const Window *window,
                             size_t *stride);
    void (*close)(void *decoder);
} Decoder;
