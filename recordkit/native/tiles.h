/* Decoding only the blocks under a window, in a JPEG that has restart markers. Part of jpeg.c.
 *
 * A unit is what the standard calls an MCU, and a piece is the run of units between two markers.
 * libjpeg gets the file's header with a smaller size in it. Whenever it then wants a unit, `next_unit`
 * points its Huffman decoder at the right piece. The decoder is shown no markers, because they would
 * make it take its slow loop. */

#define SLACK 8192 /* The fast loop runs only with 512 bytes left for each block of a unit. */
#define PADDING 16 /* Zeros after a piece: more than the decoder reads ahead. */

/* The first members of two of libjpeg's modules, which are the same in every release since 6b. They are
 * declared in jpegint.h, which few systems install. */
struct jpeg_entropy_decoder {
    void (*start_pass)(j_decompress_ptr);
    boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
};
struct jpeg_marker_reader {
    void (*reset_marker_reader)(j_decompress_ptr);
    int (*read_markers)(j_decompress_ptr);
    jpeg_marker_parser_method read_restart_marker;
    boolean saw_SOI, saw_SOF;
    int next_restart_num;
    unsigned int discarded_bytes;
};

typedef struct {
    size_t size_at, interval_at, scan_at;      /* Places in the file. */
    int height, width, unit_height, unit_width; /* In pixels. */
    int interval, across;                       /* Units in a piece, and in a row of the file. */
    int wanted, column, columns;                /* The next unit of the file, and its place in the window. */
    int unit, piece_end, pieces_passed;         /* The decoder's next unit, and the first past its piece. */
    const uint8_t *next, *end;                  /* The bytes after the pieces that were passed. */
    size_t piece_size;
    Buffer header, piece;
    boolean (*decode_unit)(j_decompress_ptr, JBLOCKROW *);
} Tiles;

static int number_at(const uint8_t *bytes) { return bytes[0] << 8 | bytes[1]; }

static void put_number(uint8_t *bytes, int number) {
    bytes[0] = (uint8_t)(number >> 8), bytes[1] = (uint8_t)number;
}

/* Say whether the header is plain, and promises one sequential Huffman scan with restart markers. */
static int find_tiles(Tiles *t, const uint8_t *file, size_t size) {
    int channels = 0;
    t->interval = 0;
    for (size_t at = 2, length; at + 4 <= size && file[at] == 0xFF; at += 2 + length) {
        const uint8_t marker = file[at + 1], *content = file + at + 4;
        length = (size_t)number_at(file + at + 2);
        if (length < 2 || length > size - at - 2) return 0;
        if ((marker == 0xC0 || marker == 0xC1) && !channels && length >= 8) {
            int down = 1, across = 1;
            channels = content[5];
            if (!channels || length != 8 + 3 * (size_t)channels) return 0;
            for (int n = 0; channels > 1 && n < channels; n++) /* One channel has units of one block. */
                down = most(down, content[7 + 3 * n] % 16), across = most(across, content[7 + 3 * n] / 16);
            t->size_at = at + 5, t->height = number_at(content + 1), t->width = number_at(content + 3);
            t->unit_height = DCTSIZE * down, t->unit_width = DCTSIZE * across;
            t->across = ceiling(t->width, t->unit_width);
        } else if (marker == 0xDD && length == 4) {
            t->interval_at = at + 4, t->interval = number_at(content);
        } else if (marker == 0xDA) {
            t->scan_at = at + 2 + length;
            return t->interval && channels && length > 2 && content[0] == channels;
        } else if (marker != 0xC4 && marker != 0xDB && marker != JPEG_COM && marker >> 4 != 0xE) {
            return 0;
        }
    }
    return 0;
}

/* Move past one piece and its marker, and return where the piece ends. */
static const uint8_t *pass_piece(j_decompress_ptr info, Tiles *t) {
    const uint8_t *at = t->next;
    for (;; at += 2) {
        at = memchr(at, 0xFF, (size_t)(t->end - at));
        if (!at || t->end - at < 2) give_up((j_common_ptr)info);
        if (at[1]) break;
    }
    int number = t->pieces_passed++;
    int is_last = t->pieces_passed * t->interval >= t->across * ceiling(t->height, t->unit_height);
    if (at[1] != (is_last ? JPEG_EOI : JPEG_RST0 + number % 8)) give_up((j_common_ptr)info);
    t->next = at + 2;
    return at;
}

/* Restart the decoder, by asking it for a unit of no blocks at a marker. Give up if the units that it
 * decoded did not fit their piece. */
static void leave_piece(j_decompress_ptr info, Tiles *t) {
    int blocks = info->blocks_in_MCU;
    if (info->unread_marker) give_up((j_common_ptr)info);
    info->marker->discarded_bytes = 0;
    info->unread_marker = JPEG_RST0 + info->marker->next_restart_num;
    info->restart_interval = 1, info->blocks_in_MCU = 0;
    t->decode_unit(info, NULL);
    info->restart_interval = 0, info->blocks_in_MCU = blocks;
    size_t used = (size_t)(info->src->next_input_byte - t->piece.bytes) - info->marker->discarded_bytes;
    if (info->unread_marker || used > t->piece_size || (t->unit == t->piece_end && used < t->piece_size))
        give_up((j_common_ptr)info);
}

static void enter_piece(j_decompress_ptr info, Tiles *t, int number) {
    while (t->pieces_passed < number) pass_piece(info, t);
    const uint8_t *start = t->next;
    t->piece_size = (size_t)(pass_piece(info, t) - start);
    uint8_t *copy = reserve(info, &t->piece, t->piece_size + SLACK);
    memcpy(copy, start, t->piece_size);
    memset(copy + t->piece_size, 0, PADDING);
    info->src->next_input_byte = copy, info->src->bytes_in_buffer = t->piece_size + SLACK;
    t->unit = number * t->interval, t->piece_end = t->unit + t->interval;
}

static boolean next_unit(j_decompress_ptr info, JBLOCKROW *blocks) {
    Tiles *t = info->client_data;
    if (t->wanted >= t->piece_end) {
        if (t->piece_end) leave_piece(info, t);
        enter_piece(info, t, t->wanted / t->interval);
    }
    for (; t->unit < t->wanted; t->unit++) t->decode_unit(info, NULL);
    t->unit++, t->wanted++;
    if (++t->column == t->columns) t->column = 0, t->wanted += t->across - t->columns;
    return t->decode_unit(info, blocks);
}

/* Start to decode the units under a window as an image of their own, and move the window into that. */
static void start_tiles(j_decompress_ptr info, Tiles *t, const uint8_t *file, size_t size, Window *w) {
    if (w->top + w->height > ceiling(t->height, w->shrink) || w->left + w->width > ceiling(t->width, w->shrink))
        give_up((j_common_ptr)info);
    int tall = t->unit_height / w->shrink, wide = t->unit_width / w->shrink;
    int above = t->unit_height > DCTSIZE, beside = margin(w, t->unit_width > DCTSIZE);
    int row = most(w->top - above, 0) / tall, column = most(w->left - beside, 0) / wide;
    int bottom = least(ceiling(w->top + w->height + above, tall) * t->unit_height, t->height);
    int right = least(ceiling(w->left + w->width + beside, wide) * t->unit_width, t->width);
    uint8_t *header = memcpy(reserve(info, &t->header, t->scan_at), file, t->scan_at);
    put_number(header + t->size_at, bottom - row * t->unit_height);
    put_number(header + t->size_at + 2, right - column * t->unit_width);
    put_number(header + t->interval_at, 0);
    w->top -= row * tall, w->left -= column * wide;
    t->wanted = row * t->across + column, t->columns = ceiling(right, t->unit_width) - column;
    t->column = t->piece_end = t->pieces_passed = 0;
    t->next = file + t->scan_at, t->end = file + size;
    start(info, header, t->scan_at, w);
    if (info->MCUs_per_row != (JDIMENSION)t->columns) give_up((j_common_ptr)info);
    info->client_data = t;
    t->decode_unit = info->entropy->decode_mcu, info->entropy->decode_mcu = next_unit;
}
