/* recordkit.native._jpeg: a window of a JPEG, or its coefficients, from the system's libjpeg-turbo.
 * images/jpeg_window.py and images/dct.py give the same values without it, and take longer. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#ifndef LIBJPEG_TURBO_VERSION
#error "Only libjpeg-turbo can skip parts of an image. recordkit works without this."
#endif

#define MARGIN 4 /* Columns. Chroma is interpolated, so a pixel depends on its neighbours. */
#define SMOOTHED 10 /* The first coefficients of a block, which a decoder may guess at. */

typedef struct {
    struct jpeg_error_mgr manager;
    jmp_buf escape;
} Errors;

typedef struct {
    int shrink, top, left, height, width, channels;
} Window;

static void give_up(j_common_ptr info) { longjmp(((Errors *)info->err)->escape, 1); }

static void give_up_on_a_warning(j_common_ptr info, int level) {
    if (level < 0) give_up(info);
}

/* A progressive file that lacks its last scans is smoothed, and a window would be smoothed otherwise. */
static int is_smoothed(const struct jpeg_decompress_struct *info) {
    for (int number = 0; info->coef_bits && number < info->num_components; number++)
        for (int k = 0; k < SMOOTHED; k++)
            if (info->coef_bits[number][k]) return 1;
    return 0;
}

static int read_rows(struct jpeg_decompress_struct *info, const void *what, unsigned char *out) {
    const Window *window = what;
    size_t channels = (size_t)window->channels, row_size = (size_t)window->width * channels;
    jpeg_read_header(info, TRUE);
    if (info->num_components != (channels == 1 ? 1 : 3)) return 0;
    info->out_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_EXT_RGBA;
    info->scale_num = 1, info->scale_denom = (unsigned)window->shrink;
    jpeg_start_decompress(info);
    if (is_smoothed(info)) return 0;
    JDIMENSION left = (JDIMENSION)window->left, right = left + (JDIMENSION)window->width;
    JDIMENSION top = (JDIMENSION)window->top, bottom = top + (JDIMENSION)window->height;
    if (right > info->output_width || bottom > info->output_height) return 0;
    JDIMENSION first = left > MARGIN ? left - MARGIN : 0;
    JDIMENSION count = (right + MARGIN < info->output_width ? right + MARGIN : info->output_width) - first;
    JSAMPARRAY row = info->mem->alloc_sarray((j_common_ptr)info, JPOOL_IMAGE,
                                             info->output_width * (JDIMENSION)channels, 1);
    jpeg_crop_scanline(info, &first, &count); /* It moves `first` back to the edge of a block. */
    if (top && jpeg_skip_scanlines(info, top) != top) return 0;
    for (; top < bottom; top++, out += row_size) {
        if (jpeg_read_scanlines(info, row, 1) != 1) return 0;
        memcpy(out, row[0] + (left - first) * channels, row_size);
    }
    return 1;
}

typedef int (*Reader)(struct jpeg_decompress_struct *, const void *, unsigned char *);

static int decode(const Py_buffer *file, Reader reader, const void *what, unsigned char *out) {
    struct jpeg_decompress_struct info = {0};
    Errors errors;
    volatile int done = 0;
    info.err = jpeg_std_error(&errors.manager);
    errors.manager.error_exit = give_up;
    errors.manager.emit_message = give_up_on_a_warning;
    if (!setjmp(errors.escape)) {
        jpeg_create_decompress(&info);
        jpeg_mem_src(&info, file->buf, (unsigned long)file->len);
        done = reader(&info, what, out);
    }
    jpeg_destroy_decompress(&info);
    return done;
}

/* Write each component's table and then its blocks, if together they fill `room` bytes exactly. */
static int read_blocks(struct jpeg_decompress_struct *info, const void *room, unsigned char *out) {
    size_t needed = 0;
    jpeg_read_header(info, TRUE);
    for (jpeg_component_info *c = info->comp_info; c < info->comp_info + info->num_components; c++)
        needed += ((size_t)c->height_in_blocks * c->width_in_blocks + 1) * sizeof(JBLOCK);
    if (needed != (size_t)*(const Py_ssize_t *)room) return 0;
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

static PyObject *read_coefficients(PyObject *module, PyObject *arguments) {
    Py_buffer file, out;
    int done;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "y*w*", &file, &out)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    done = decode(&file, read_blocks, &out.len, out.buf);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&file);
    PyBuffer_Release(&out);
    return PyBool_FromLong(done);
}

static PyObject *decode_window(PyObject *module, PyObject *arguments) {
    Py_buffer file;
    Window w;
    PyObject *pixels = NULL;
    int done = 0;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "y*iiiiii", &file, &w.shrink, &w.top, &w.left, &w.height,
                          &w.width, &w.channels))
        return NULL;
    if (w.shrink < 1 || w.top < 0 || w.left < 0 || w.height < 1 || w.width < 1 || w.top > 65535 ||
        w.left > 65535 || w.height > 65535 || w.width > 65535 || w.channels < 1 || w.channels == 2 || w.channels > 4)
        PyErr_SetString(PyExc_ValueError, "no JPEG has such a window");
    else
        pixels = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)w.height * w.width * w.channels);
    if (pixels) {
        unsigned char *out = (unsigned char *)PyBytes_AsString(pixels);
        Py_BEGIN_ALLOW_THREADS
        done = decode(&file, read_rows, &w, out);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&file);
    if (!pixels || done) return pixels;
    Py_DECREF(pixels);
    return Py_NewRef(Py_None);
}

static PyMethodDef METHODS[] = {
    {"decode_window", decode_window, METH_VARARGS,
     "(file, shrink, top, left, height, width, channels): the pixels, or None after any complaint."},
    {"read_coefficients", read_coefficients, METH_VARARGS, "(file, out): False after any complaint."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {
    PyModuleDef_HEAD_INIT, .m_name = "_jpeg", .m_size = -1, .m_methods = METHODS,
};

PyMODINIT_FUNC PyInit__jpeg(void) { return PyModule_Create(&MODULE); }
