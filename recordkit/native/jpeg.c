/* recordkit.native._jpeg: a window of a JPEG, its coefficients, or a tiled copy of it, from the system's
 * libjpeg-turbo. Without it, other libraries give the same pixels and coefficients, and take longer. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include "decoder.h"

#ifndef LIBJPEG_TURBO_VERSION
#error "Only libjpeg-turbo can skip parts of an image. recordkit works without this."
#endif

#define SMOOTHED 10 /* The first coefficients of a block, which a decoder may guess at. */
#define LONGEST 65535 /* Pixels on a side. */
#define ROWS_AT_ONCE 16

typedef struct {
    struct jpeg_error_mgr manager;
    jmp_buf escape;
} Errors;

typedef struct {
    uint8_t *bytes;
    size_t size;
} Buffer;

static int least(int a, int b) { return a < b ? a : b; }
static int most(int a, int b) { return a > b ? a : b; }
static int ceiling(int a, int b) { return (a + b - 1) / b; }

static _Noreturn void give_up(j_common_ptr info) { longjmp(((Errors *)info->err)->escape, 1); }

static void give_up_on_a_warning(j_common_ptr info, int level) {
    if (level < 0) give_up(info);
}

static struct jpeg_error_mgr *strictly(Errors *errors) {
    jpeg_std_error(&errors->manager);
    errors->manager.error_exit = give_up;
    errors->manager.emit_message = give_up_on_a_warning;
    return &errors->manager;
}

/* Return room for `size` bytes. What the buffer held may be lost. */
static uint8_t *reserve(j_decompress_ptr info, Buffer *buffer, size_t size) {
    if (size > buffer->size) {
        free(buffer->bytes);
        buffer->bytes = malloc(size + size / 4);
        buffer->size = buffer->bytes ? size + size / 4 : 0;
    }
    if (!buffer->bytes) give_up((j_common_ptr)info);
    return buffer->bytes;
}

/* A progressive file that lacks its last scans is smoothed, and a window would be smoothed otherwise. */
static int is_smoothed(const struct jpeg_decompress_struct *info) {
    for (int number = 0; info->coef_bits && number < info->num_components; number++)
        for (int k = 0; k < SMOOTHED; k++)
            if (info->coef_bits[number][k]) return 1;
    return 0;
}

/* Return the columns to decode on each side of a window. Subsampled chroma is interpolated from its
 * neighbours, but only in an image of five columns or more. */
static int margin(const Window *w, int subsampled) { return !subsampled ? 0 : w->width < 5 ? 4 : 1; }

static void start(j_decompress_ptr info, const uint8_t *file, size_t size, const Window *w) {
    jpeg_mem_src(info, file, (unsigned long)size);
    jpeg_read_header(info, TRUE);
    if (info->num_components != w->channels) give_up((j_common_ptr)info);
    info->out_color_space = w->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    info->scale_num = 1, info->scale_denom = (unsigned)w->shrink;
    jpeg_start_decompress(info);
    if (is_smoothed(info)) give_up((j_common_ptr)info);
}

#include "tiles.h"

typedef struct {
    struct jpeg_decompress_struct info;
    Errors errors;
    Tiles tiles;
    Buffer pixels;
} State;

static const uint8_t *read_rows(j_decompress_ptr info, const Window *w, Buffer *pixels, size_t *stride) {
    int right = w->left + w->width, beside = margin(w, info->max_h_samp_factor > 1);
    if (right > (int)info->output_width || w->top + w->height > (int)info->output_height) return NULL;
    JDIMENSION first = (JDIMENSION)most(w->left - beside, 0), top = (JDIMENSION)w->top;
    JDIMENSION count = (JDIMENSION)least(right + beside, (int)info->output_width) - first;
    if (most(info->max_h_samp_factor, info->max_v_samp_factor) > 2)
        first = 0, count = info->output_width; /* A crop miscounts chroma that is scaled and interpolated. */
    jpeg_crop_scanline(info, &first, &count); /* It moves `first` back to the edge of a block. */
    if (top && jpeg_skip_scanlines(info, top) != top) return NULL;
    /* No row is aligned, since libjpeg-turbo writes aligned ones past the cache. */
    size_t step = *stride = ((size_t)count * (size_t)w->channels + 15) / 16 * 16;
    uint8_t *out = reserve(info, pixels, step * (size_t)w->height + 8 + 64) + 8;
    for (int y = 0, read; y < w->height; y += read) {
        JSAMPROW rows[ROWS_AT_ONCE];
        int wanted = least(w->height - y, ROWS_AT_ONCE);
        for (int n = 0; n < wanted; n++) rows[n] = out + (size_t)(y + n) * step;
        if (!(read = (int)jpeg_read_scanlines(info, rows, (JDIMENSION)wanted))) return NULL;
    }
    return out + ((size_t)w->left - first) * (size_t)w->channels;
}

static const uint8_t *read_window(State *s, const uint8_t *file, size_t size, Window w, int tiled,
                                  size_t *stride) {
    if (tiled)
        start_tiles(&s->info, &s->tiles, file, size, &w);
    else
        start(&s->info, file, size, &w);
    const uint8_t *pixels = read_rows(&s->info, &w, &s->pixels, stride);
    if (pixels && tiled) leave_piece(&s->info, &s->tiles);
    return pixels;
}

/* Each file gets a new object, because libjpeg would lend it the tables of the one before. */
static const uint8_t *try_window(State *s, const uint8_t *file, size_t size, const Window *w, int tiled,
                                 size_t *stride) {
    const uint8_t *volatile pixels = NULL;
    if (!setjmp(s->errors.escape)) {
        jpeg_create_decompress(&s->info);
        pixels = read_window(s, file, size, *w, tiled, stride);
    }
    jpeg_destroy_decompress(&s->info);
    return pixels;
}

static int is_possible(const Window *w) {
    return (w->shrink == 1 || w->shrink == 2 || w->shrink == 4 || w->shrink == 8) &&
           (w->channels == 1 || w->channels == 3) && least(w->top, w->left) >= 0 &&
           least(w->height, w->width) > 0 && most(most(w->top, w->left), most(w->height, w->width)) <= LONGEST;
}

static const uint8_t *window(void *decoder, const uint8_t *file, size_t size, const Window *w,
                             size_t *stride) {
    State *s = decoder;
    if (!is_possible(w)) return NULL;
    const uint8_t *pixels = find_tiles(&s->tiles, file, size) ? try_window(s, file, size, w, 1, stride) : NULL;
    return pixels ? pixels : try_window(s, file, size, w, 0, stride);
}

static void *open_decoder(void) {
    State *s = calloc(1, sizeof *s);
    if (s) s->info.err = strictly(&s->errors);
    return s;
}

static void close_decoder(void *decoder) {
    State *s = decoder;
    if (!s) return;
    free(s->tiles.header.bytes), free(s->tiles.piece.bytes), free(s->pixels.bytes), free(s);
}

static Decoder DECODER = {open_decoder, window, close_decoder};

/* Write each component's table and then its blocks, if together they fill `room` bytes exactly. */
static int read_blocks(struct jpeg_decompress_struct *info, size_t room, unsigned char *out) {
    size_t needed = 0;
    jpeg_read_header(info, TRUE);
    for (jpeg_component_info *c = info->comp_info; c < info->comp_info + info->num_components; c++)
        needed += ((size_t)c->height_in_blocks * c->width_in_blocks + 1) * sizeof(JBLOCK);
    if (needed != room) return 0;
    jvirt_barray_ptr *arrays = jpeg_read_coefficients(info);
    for (int number = 0; number < info->num_components; number++) {
        jpeg_component_info *c = info->comp_info + number;
        size_t row_size = c->width_in_blocks * sizeof(JBLOCK);
        if (!c->quant_table) return 0;
        memcpy(out, c->quant_table->quantval, sizeof(JBLOCK));
        out += sizeof(JBLOCK);
        for (JDIMENSION y = 0; y < c->height_in_blocks; y++, out += row_size)
            memcpy(out, info->mem->access_virt_barray((j_common_ptr)info, arrays[number], y, 1, FALSE)[0],
                   row_size);
    }
    return 1;
}

static int try_blocks(const Py_buffer *file, const Py_buffer *out) {
    Errors errors;
    struct jpeg_decompress_struct info = {.err = strictly(&errors)};
    volatile int done = 0;
    if (!setjmp(errors.escape)) {
        jpeg_create_decompress(&info);
        jpeg_mem_src(&info, file->buf, (unsigned long)file->len);
        done = read_blocks(&info, (size_t)out->len, out->buf);
    }
    jpeg_destroy_decompress(&info);
    return done;
}

static PyObject *read_coefficients(PyObject *module, PyObject *arguments) {
    Py_buffer file, out;
    int done;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "y*w*", &file, &out)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    done = try_blocks(&file, &out);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&file);
    PyBuffer_Release(&out);
    return PyBool_FromLong(done);
}

static PyObject *copy_window(void *decoder, const Py_buffer *file, const Window *w) {
    const uint8_t *found;
    size_t stride, row_size = (size_t)w->width * (size_t)w->channels;
    Py_BEGIN_ALLOW_THREADS
    found = window(decoder, file->buf, (size_t)file->len, w, &stride);
    Py_END_ALLOW_THREADS
    if (!found) return Py_NewRef(Py_None);
    PyObject *pixels = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)row_size * w->height);
    for (size_t y = 0; pixels && y < (size_t)w->height; y++)
        memcpy(PyBytes_AsString(pixels) + y * row_size, found + y * stride, row_size);
    return pixels;
}

static PyObject *decode_window(PyObject *module, PyObject *arguments) {
    Py_buffer file;
    Window w;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "y*iiiiii", &file, &w.shrink, &w.top, &w.left, &w.height,
                          &w.width, &w.channels))
        return NULL;
    void *decoder = open_decoder();
    PyObject *pixels = !is_possible(&w) ? PyErr_Format(PyExc_ValueError, "no JPEG has such a window")
                       : decoder        ? copy_window(decoder, &file, &w)
                                        : PyErr_NoMemory();
    close_decoder(decoder);
    PyBuffer_Release(&file);
    return pixels;
}

typedef struct {
    struct jpeg_decompress_struct from;
    struct jpeg_compress_struct to;
    Errors errors;
    unsigned char *bytes;
    unsigned long size;
} Rewrite;

static void save_segments(j_decompress_ptr info, unsigned longest) {
    jpeg_save_markers(info, JPEG_COM, longest);
    for (int n = 0; n < 16; n++) jpeg_save_markers(info, JPEG_APP0 + n, longest);
}

static int write_tiled(j_decompress_ptr from, j_compress_ptr to, int piece_width) {
    save_segments(from, 0xFFFF);
    jpeg_read_header(from, TRUE);
    if (from->data_precision != 8) return 0;
    save_segments(from, 0); /* Moved before the scan, a later one could change the colour space. */
    jvirt_barray_ptr *blocks = jpeg_read_coefficients(from);
    if (is_smoothed(from)) return 0;
    for (int n = 0; n < from->num_components; n++)
        if (!from->comp_info[n].quant_table) return 0;
    jpeg_copy_critical_parameters(from, to);
    int unit_width = DCTSIZE * (from->num_components > 1 ? from->max_h_samp_factor : 1);
    to->restart_interval = (unsigned)most(piece_width / unit_width, 1), to->optimize_coding = TRUE;
    to->write_JFIF_header = to->write_Adobe_marker = FALSE; /* It has its own, or is read without. */
    jpeg_write_coefficients(to, blocks);
    for (jpeg_saved_marker_ptr m = from->marker_list; m; m = m->next)
        /* MPF lists further pictures after the end of this one, and those are not copied. */
        if (m->marker != JPEG_APP0 + 2 || m->data_length < 4 || memcmp(m->data, "MPF", 4))
            jpeg_write_marker(to, m->marker, m->data, m->data_length);
    jpeg_finish_compress(to);
    return 1;
}

static int try_tiling(Rewrite *r, const Py_buffer *file, int piece_width) {
    volatile int done = 0;
    r->from.err = r->to.err = strictly(&r->errors);
    if (!setjmp(r->errors.escape)) {
        jpeg_create_decompress(&r->from);
        jpeg_create_compress(&r->to);
        jpeg_mem_src(&r->from, file->buf, (unsigned long)file->len);
        jpeg_mem_dest(&r->to, &r->bytes, &r->size);
        done = write_tiled(&r->from, &r->to, piece_width);
    }
    if (r->bytes) r->to.dest->term_destination(&r->to); /* Until then `bytes` may be out of date. */
    jpeg_destroy_compress(&r->to);
    jpeg_destroy_decompress(&r->from);
    return done;
}

static PyObject *tile(PyObject *module, PyObject *arguments) {
    Py_buffer file;
    Rewrite r = {0};
    unsigned char piece_width;
    int done;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "y*b", &file, &piece_width)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    done = try_tiling(&r, &file, piece_width);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&file);
    PyObject *copy = done ? PyBytes_FromStringAndSize((char *)r.bytes, (Py_ssize_t)r.size) : Py_NewRef(Py_None);
    free(r.bytes);
    return copy;
}

static PyMethodDef METHODS[] = {
    {"tile", tile, METH_VARARGS, "(file, piece_width): a copy with restart markers, or None after any complaint."},
    {"decode_window", decode_window, METH_VARARGS,
     "(file, shrink, top, left, height, width, channels): the pixels, or None after any complaint."},
    {"read_coefficients", read_coefficients, METH_VARARGS, "(file, out): False after any complaint."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {
    PyModuleDef_HEAD_INIT, .m_name = "_jpeg", .m_size = -1, .m_methods = METHODS,
};

PyMODINIT_FUNC PyInit__jpeg(void) {
    PyObject *module = PyModule_Create(&MODULE);
    PyObject *capsule = module ? PyCapsule_New(&DECODER, DECODER_CAPSULE, NULL) : NULL;
    if (!capsule || PyModule_AddObjectRef(module, "DECODER", capsule) < 0) Py_CLEAR(module);
    Py_XDECREF(capsule);
    return module;
}
