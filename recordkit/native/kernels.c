/* recordkit.native._kernels. Each function checks every size and index that it is given, and then
 * works without the GIL. reference.py says what each returns, and gives the same results. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loops.h"

#define HEADER 12
#define FOOTER 4
#define LONG_PAYLOAD 4096 /* From here on, one payload is cut up to fill the CRC's lanes. */
#define STREAM_FROM (8 << 20) /* An output this large would only push other data out of the cache. */
#define PREFETCH_ROWS 8
#define PREFETCH_BYTES (256 << 10)
#define SLICE 256
#define ADVICE_BYTES (128 << 10) /* Linux cuts one piece of advice down to as little as this. */
#define NEAR_BYTES 16384 /* Reading through a smaller gap costs a disk less than another read. */
#define AHEAD_BYTES (4 << 20)

static const Loops *loops;

/* ---- CRC32C ---- */

/* Multiply two polynomials modulo the CRC's. The highest bit is x**0. */
static uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (; a; a <<= 1) {
        product ^= -(a >> 31) & b;
        b = b >> 1 ^ (-(b & 1) & POLYNOMIAL);
    }
    return product;
}

/* Return the factor that advances a CRC over `size` zero bytes. */
static uint32_t shift_over(size_t size) {
    uint32_t factor = 1u << 31;
    for (uint32_t power = 1u << 23; size; size >>= 1, power = multiply(power, power))
        if (size & 1) factor = multiply(factor, power);
    return factor;
}

static inline uint32_t masked(uint32_t crc) { return (crc >> 15 | crc << 17) + 0xA282EAD8u; }

/* What all frames of one size have in common. */
typedef struct {
    size_t size, payload;
    size_t group; /* The frames whose CRCs are taken at once. */
    uint32_t lane_shift;
    uint8_t header[HEADER];
} Framing;

static Framing framing_of(size_t size) {
    Framing framing = {size, size - HEADER - FOOTER, LANES, 0, {0}};
    uint64_t length = framing.payload;
    uint32_t crc = masked(~crc_word(~0u, length));
    memcpy(framing.header, &length, 8);
    memcpy(framing.header + 8, &crc, 4);
    if (framing.payload >= LONG_PAYLOAD) {
        framing.group = 1;
        framing.lane_shift = shift_over(framing.payload / LANES);
    }
    return framing;
}

/* Give the CRC32C of the payloads of `count` frames, one group at most. Memory would stand idle
 * during that of a long one, so fetch the start of the `next` frame meanwhile, if there is one. */
static void payload_crcs(const Framing *framing, const uint8_t *const *frames, size_t count,
                         const uint8_t *next, uint32_t crcs[LANES]) {
    const uint8_t *lanes[LANES];
    size_t part = framing->group == 1 ? framing->payload / LANES : framing->payload;
    for (size_t i = 0; i < LANES; i++) {
        lanes[i] = HEADER + (framing->group == 1 ? frames[0] + i * part : frames[i % count]);
        crcs[i] = framing->group == 1 && i ? 0 : ~0u;
    }
    size_t done = 0;
    for (; next && done + SLICE <= part && LANES * done < PREFETCH_BYTES; done += SLICE) {
        for (size_t at = 0; at < LANES * SLICE; at += 64) __builtin_prefetch(next + LANES * done + at, 0, 2);
        loops->crc(lanes, SLICE, crcs);
        for (size_t i = 0; i < LANES; i++) lanes[i] += SLICE;
    }
    loops->crc(lanes, part - done, crcs);
    if (framing->group == 1) {
        for (size_t i = 1; i < LANES; i++) crcs[0] = multiply(crcs[0], framing->lane_shift) ^ crcs[i];
        for (size_t at = LANES * part; at < framing->payload; at++)
            crcs[0] = crc_byte(crcs[0], frames[0][HEADER + at]);
    }
    for (size_t i = 0; i < count; i++) crcs[i] = ~crcs[i];
}

/* ---- Arguments ---- */

/* The buffers that one call holds, so that none can move or shrink while the GIL is released. */
typedef struct {
    Py_buffer *views;
    Py_ssize_t count;
} Held;

static int make_room(Held *held, Py_ssize_t most) {
    held->views = PyMem_Calloc((size_t)most, sizeof(Py_buffer));
    return held->views ? 1 : (PyErr_NoMemory(), 0);
}

static Py_buffer *hold(Held *held, PyObject *object, int flags) {
    Py_buffer *view = &held->views[held->count];
    if (PyObject_GetBuffer(object, view, flags) < 0) return NULL;
    held->count++;
    return view;
}

static void let_go(Held *held) {
    while (held->count) PyBuffer_Release(&held->views[--held->count]);
    PyMem_Free(held->views);
}

static int require(int truth, const char *complaint) {
    if (!truth) PyErr_SetString(PyExc_ValueError, complaint);
    return truth;
}

static int lies_within(Py_ssize_t offset, Py_ssize_t size, Py_ssize_t end) {
    return require(offset >= 0 && size > 0 && offset <= end && size <= end - offset,
                   "a value lies outside its frame");
}

static inline size_t index_at(const Py_buffer *indices, size_t i) {
    return (size_t)word_at((const uint8_t *)indices->buf + 8 * i); /* A negative one becomes huge. */
}

static inline void copy(uint8_t *to, const uint8_t *from, size_t size) {
    if (size == 1) *to = *from;
    else memcpy(to, from, size);
}

/* A value that lies at one offset in every frame, and its row in a matrix of values. */
typedef struct {
    size_t offset, size;
    uint8_t *rows;
    Py_ssize_t stride;
    int as_float, stream;
} Slot;

/* ---- gather ---- */

typedef struct {
    const uint8_t *frame;
    size_t place;
} Pick;

static Py_ssize_t gather_picks(const Pick *picks, size_t count, const Slot *slots, size_t slot_count,
                               const Framing *framing, int check) {
    for (size_t first = 0; first < count; first += framing->group) {
        const uint8_t *frames[LANES];
        uint32_t crcs[LANES];
        size_t size = count - first < framing->group ? count - first : framing->group;
        for (size_t i = 0; i < size; i++) {
            const Pick *pick = &picks[first + i];
            frames[i] = pick->frame;
            if (framing->group > 1 && first + i + PREFETCH_ROWS < count)
                for (size_t at = 0; at < framing->size + 63; at += 64)
                    __builtin_prefetch((const void *)((uintptr_t)pick[PREFETCH_ROWS].frame + at));
            for (const Slot *slot = slots; slot < slots + slot_count; slot++) {
                uint8_t *out = slot->rows + pick->place * (size_t)slot->stride;
                const uint8_t *value = pick->frame + slot->offset;
                if (slot->as_float) loops->bytes_to_floats(value, slot->size, out, slot->stream);
                else copy(out, value, slot->size);
            }
        }
        if (!check) continue;
        int more = framing->group == 1 && first + 1 < count;
        payload_crcs(framing, frames, size, more ? picks[first + 1].frame : NULL, crcs);
        for (size_t i = 0; i < size; i++) {
            uint32_t footer = masked(crcs[i]);
            if (memcmp(frames[i], framing->header, HEADER) ||
                memcmp(frames[i] + framing->size - FOOTER, &footer, FOOTER))
                return (Py_ssize_t)(first + i);
        }
    }
    return -1;
}

static PyObject *gather(PyObject *module, PyObject *arguments) {
    PyObject *files, *lists[3], *columns, *result = NULL;
    Py_ssize_t frame_size;
    int check;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!nOOOO!p", &PyTuple_Type, &files, &frame_size, &lists[0],
                          &lists[1], &lists[2], &PyTuple_Type, &columns, &check) ||
        !require(frame_size >= HEADER + FOOTER, "a frame takes 16 bytes or more"))
        return NULL;
    size_t file_count = (size_t)PyTuple_Size(files), slot_count = (size_t)PyTuple_Size(columns);
    Held held = {NULL, 0};
    Pick *picks = NULL;
    Slot *slots = NULL;
    if (!make_room(&held, (Py_ssize_t)(file_count + slot_count + 3))) goto done;
    for (size_t i = 0; i < file_count; i++)
        if (!hold(&held, PyTuple_GetItem(files, (Py_ssize_t)i), PyBUF_SIMPLE)) goto done;
    for (int i = 0; i < 3; i++) {
        Py_buffer *list = hold(&held, lists[i], PyBUF_C_CONTIGUOUS);
        if (!list || !require(list->itemsize == 8 && list->len == held.views[file_count].len,
                              "owners, records and places are int64 arrays of one length"))
            goto done;
    }
    const Py_buffer *owners = &held.views[file_count], *records = owners + 1, *places = owners + 2;
    size_t count = (size_t)owners->len / 8, room = SIZE_MAX;
    picks = PyMem_Calloc(count + 1, sizeof(Pick));
    slots = PyMem_Calloc(slot_count + 1, sizeof(Slot));
    if (!picks || !slots) {
        PyErr_NoMemory();
        goto done;
    }
    for (size_t i = 0; i < slot_count; i++) {
        Py_ssize_t offset, size;
        PyObject *array;
        Py_buffer *out;
        int as_float;
        if (!PyArg_Parse(PyTuple_GetItem(columns, (Py_ssize_t)i), "(nnpO)", &offset, &size,
                         &as_float, &array) ||
            !lies_within(offset, size, frame_size) ||
            !require(size <= PY_SSIZE_T_MAX / 4, "a value is too large") ||
            !(out = hold(&held, array, PyBUF_WRITABLE)))
            goto done;
        Py_ssize_t stride = as_float ? 4 * size : size;
        /* Streaming pays only for whole cache lines. */
        int stream = out->len >= STREAM_FROM && (stride % 64 == 0 || stride >= 4096);
        slots[i] = (Slot){(size_t)offset, (size_t)size, out->buf, stride, as_float, stream};
        if ((size_t)(out->len / stride) < room) room = (size_t)(out->len / stride);
    }

    Py_ssize_t damaged = -1;
    size_t sound = 0;
    Py_BEGIN_ALLOW_THREADS
    /* Each index is read once, so another thread cannot change it after it has been checked. */
    for (; sound < count; sound++) {
        size_t owner = index_at(owners, sound), record = index_at(records, sound);
        size_t place = index_at(places, sound);
        if (owner >= file_count || place >= room ||
            record >= (size_t)(held.views[owner].len / frame_size))
            break;
        picks[sound] = (Pick){(uint8_t *)held.views[owner].buf + record * (size_t)frame_size, place};
    }
    if (sound == count) {
        Framing framing = framing_of((size_t)frame_size);
        damaged = gather_picks(picks, count, slots, slot_count, &framing, check);
        finish_streaming();
    }
    Py_END_ALLOW_THREADS
    if (sound < count) PyErr_SetString(PyExc_IndexError, "a record or a place is out of range");
    else result = PyLong_FromSsize_t(damaged);
done:
    PyMem_Free(picks);
    PyMem_Free(slots);
    let_go(&held);
    return result;
}

/* ---- frame ---- */

static void frame_rows(uint8_t *out, size_t count, const Slot *slots, size_t slot_count,
                       const Framing *framing) {
    for (size_t first = 0; first < count; first += framing->group) {
        uint8_t *frames[LANES];
        uint32_t crcs[LANES];
        size_t size = count - first < framing->group ? count - first : framing->group;
        for (size_t i = 0; i < size; i++) {
            frames[i] = out + (first + i) * framing->size;
            memcpy(frames[i], framing->header, HEADER);
            for (const Slot *slot = slots; slot < slots + slot_count; slot++)
                copy(frames[i] + slot->offset, slot->rows + (Py_ssize_t)(first + i) * slot->stride,
                     slot->size);
        }
        payload_crcs(framing, (const uint8_t *const *)frames, size, NULL, crcs);
        for (size_t i = 0; i < size; i++) {
            uint32_t footer = masked(crcs[i]);
            memcpy(frames[i] + framing->size - FOOTER, &footer, FOOTER);
        }
    }
}

static PyObject *frame(PyObject *module, PyObject *arguments) {
    PyObject *array, *pieces, *result = NULL;
    Py_buffer *out;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "OO!", &array, &PyTuple_Type, &pieces)) return NULL;
    size_t slot_count = (size_t)PyTuple_Size(pieces);
    Held held = {NULL, 0};
    Slot *slots = PyMem_Calloc(slot_count + 1, sizeof(Slot));
    if (!slots) return PyErr_NoMemory();
    if (!make_room(&held, (Py_ssize_t)slot_count + 1) ||
        !(out = hold(&held, array, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS)) ||
        !require(out->ndim == 2 && out->itemsize == 1 && out->shape[1] >= HEADER + FOOTER,
                 "frames are a matrix of bytes, 16 or more to a row"))
        goto done;
    Py_ssize_t count = out->shape[0], offset = HEADER;
    for (size_t i = 0; i < slot_count; i++) {
        Py_buffer *rows = hold(&held, PyTuple_GetItem(pieces, (Py_ssize_t)i), PyBUF_STRIDES);
        if (!rows ||
            !require(rows->ndim == 2 && rows->itemsize == 1 &&
                         (rows->shape[0] == count || rows->shape[0] == 1) &&
                         (rows->strides[1] == 1 || rows->shape[1] == 1 || !count),
                     "a piece is a matrix of bytes, with one whole row for each frame or for all") ||
            !lies_within(offset, rows->shape[1], out->shape[1] - FOOTER))
            goto done;
        Py_ssize_t stride = rows->shape[0] == 1 ? 0 : rows->strides[0];
        slots[i] = (Slot){(size_t)offset, (size_t)rows->shape[1], rows->buf, stride, 0, 0};
        offset += rows->shape[1];
    }
    if (!require(offset == out->shape[1] - FOOTER, "the pieces do not fill the payload")) goto done;
    Py_BEGIN_ALLOW_THREADS
    Framing framing = framing_of((size_t)out->shape[1]);
    frame_rows(out->buf, (size_t)count, slots, slot_count, &framing);
    Py_END_ALLOW_THREADS
    result = Py_NewRef(Py_None);
done:
    PyMem_Free(slots);
    let_go(&held);
    return result;
}

/* ---- unpack_bits ---- */

static PyObject *unpack_bits(PyObject *module, PyObject *arguments) {
    Py_buffer packed, out;
    Py_ssize_t count;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "y*nw*", &packed, &count, &out)) return NULL;
    Py_ssize_t size = count > 0 && count <= PY_SSIZE_T_MAX / 4 ? (count + 7) / 8 : 0;
    int fits = size && packed.len % size == 0 && out.len % (4 * count) == 0 &&
               out.len / (4 * count) == packed.len / size;
    if (require(fits, "the bits and the floats do not have the same rows")) {
        Py_BEGIN_ALLOW_THREADS
        size_t rows = (size_t)(packed.len / size), each = (size_t)count;
        if (count % 8 == 0 && rows) each *= rows, rows = 1;
        int stream = out.len >= STREAM_FROM && each >= 1024;
        for (size_t row = 0; row < rows; row++)
            loops->bits_to_floats((uint8_t *)packed.buf + row * (size_t)size, each,
                                  (uint8_t *)out.buf + row * each * 4, stream);
        finish_streaming();
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&packed);
    PyBuffer_Release(&out);
    return fits ? Py_NewRef(Py_None) : NULL;
}

/* ---- file_marks ---- */

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static PyObject *file_marks(PyObject *module, PyObject *paths) {
    (void)module;
    if (!require(PyTuple_Check(paths), "paths are a tuple of bytes")) return NULL;
    size_t count = (size_t)PyTuple_Size(paths);
    const char **names = PyMem_Calloc(count + 1, sizeof(char *));
    uint64_t(*marks)[3] = PyMem_Calloc(count + 1, sizeof *marks);
    PyObject *result = NULL;
    int named = names && marks ? 1 : (PyErr_NoMemory(), 0);
    for (size_t i = 0; named && i < count; i++)
        named = (names[i] = PyBytes_AsString(PyTuple_GetItem(paths, (Py_ssize_t)i))) != NULL;
    if (named) {
        Py_BEGIN_ALLOW_THREADS
        for (size_t i = 0; i < count; i++) {
            struct stat status;
            if (stat(names[i], &status)) continue;
            marks[i][0] = (uint64_t)status.st_ino;
            marks[i][1] = (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
            marks[i][2] = (uint64_t)status.st_ctim.tv_sec * 1000000000 + (uint64_t)status.st_ctim.tv_nsec;
        }
        Py_END_ALLOW_THREADS
        result = PyBytes_FromStringAndSize((char *)marks, (Py_ssize_t)(count * sizeof *marks));
    }
    PyMem_Free(names);
    PyMem_Free(marks);
    return result;
}

/* ---- crc32c ---- */

static uint32_t extended(uint32_t so_far, const uint8_t *data, size_t size) {
    size_t part = size / LANES;
    const uint8_t *lanes[LANES];
    uint32_t crcs[LANES] = {~so_far}, shift = shift_over(part);
    for (size_t i = 0; i < LANES; i++) lanes[i] = data + i * part;
    loops->crc(lanes, part, crcs);
    for (size_t i = 1; i < LANES; i++) crcs[0] = multiply(crcs[0], shift) ^ crcs[i];
    for (size_t at = LANES * part; at < size; at++) crcs[0] = crc_byte(crcs[0], data[at]);
    return ~crcs[0];
}

static PyObject *crc32c(PyObject *module, PyObject *arguments) {
    Py_buffer data;
    unsigned int crc;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "y*I", &data, &crc)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    crc = extended(crc, data.buf, (size_t)data.len);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    return PyLong_FromUnsignedLong(crc);
}

/* ---- page_crcs ---- */

static void crcs_of_pages(const uint8_t *data, size_t size, size_t page, uint8_t *out) {
    while (size) {
        size_t length = size < page ? size : page, count = size / length < LANES ? size / length : LANES;
        const uint8_t *lanes[LANES];
        uint32_t crcs[LANES];
        for (size_t i = 0; i < LANES; i++) lanes[i] = data + (i < count ? i : 0) * length, crcs[i] = ~0u;
        loops->crc(lanes, length, crcs);
        for (size_t i = 0; i < count; i++) crcs[i] = ~crcs[i];
        memcpy(out, crcs, 4 * count);
        data += count * length, size -= count * length, out += 4 * count;
    }
}

static PyObject *page_crcs(PyObject *module, PyObject *arguments) {
    Py_buffer data;
    Py_ssize_t page;
    PyObject *result = NULL;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "y*n", &data, &page)) return NULL;
    if (require(page >= 4, "a page has at least four bytes") &&
        (result = PyBytes_FromStringAndSize(NULL, 4 * (data.len / page + (data.len % page > 0))))) {
        uint8_t *out = (uint8_t *)PyBytes_AsString(result);
        Py_BEGIN_ALLOW_THREADS
        crcs_of_pages(data.buf, (size_t)data.len, (size_t)page, out);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&data);
    return result;
}

/* ---- read_spans ---- */

typedef struct {
    const Py_buffer *starts, *ends;
    size_t count, next;
} Spans;

/* Take the next spans that lie at most `gap` apart, as one. Return its size. */
static size_t take_run(Spans *spans, size_t gap, size_t *start) {
    size_t end = index_at(spans->ends, spans->next);
    *start = index_at(spans->starts, spans->next);
    while (++spans->next < spans->count && index_at(spans->starts, spans->next) - end <= gap &&
           (!gap || end - *start < ADVICE_BYTES))
        end = index_at(spans->ends, spans->next);
    return end - *start;
}

/* Return the bytes read, or -1 with errno set. */
static Py_ssize_t read_runs(int file, Spans reads, uint8_t *out, size_t room) {
    Spans advice = reads;
    size_t done = 0, start;
#ifdef POSIX_FADV_RANDOM
    posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
#endif
    while (reads.next < reads.count) {
        size_t size = take_run(&reads, 0, &start);
        if (size > room - done) return errno = EINVAL, -1;
        if (size >= 2 * ADVICE_BYTES) { /* One large read keeps the disk busy by itself. */
            if (advice.next < reads.next) advice.next = reads.next;
        } else if (advice.next < reads.next) {
            for (size_t asked = 0; advice.next < advice.count && asked < AHEAD_BYTES;) {
                size_t first, length = take_run(&advice, NEAR_BYTES, &first);
#ifdef POSIX_FADV_RANDOM
                posix_fadvise(file, (off_t)first, (off_t)length, POSIX_FADV_WILLNEED);
#endif
                asked += length + NEAR_BYTES;
            }
        }
        for (ssize_t got; size; size -= (size_t)got, start += (size_t)got, done += (size_t)got) {
            while ((got = pread(file, out + done, size, (off_t)start)) < 0 && errno == EINTR) {}
            if (got <= 0) return got < 0 ? -1 : (Py_ssize_t)done;
        }
    }
    return (Py_ssize_t)done;
}

static PyObject *read_spans(PyObject *module, PyObject *arguments) {
    Py_buffer starts, ends, out;
    Py_ssize_t done = -1;
    int file, error = EINVAL;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "iy*y*w*", &file, &starts, &ends, &out)) return NULL;
    if (starts.len == ends.len && starts.itemsize == 8 && ends.itemsize == 8) {
        Py_BEGIN_ALLOW_THREADS
        done = read_runs(file, (Spans){&starts, &ends, (size_t)starts.len / 8, 0}, out.buf, (size_t)out.len);
        error = errno;
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&starts);
    PyBuffer_Release(&ends);
    PyBuffer_Release(&out);
    errno = error;
    return done < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromSsize_t(done);
}

/* ---- place_blocks ---- */

static float COSINES[8][8]; /* By frequency and place. */

static void fill_cosines(void) {
    for (int u = 0; u < 8; u++)
        for (int x = 0; x < 8; x++)
            COSINES[u][x] = (float)((u ? 0.5 : sqrt(0.125)) * cos((2 * x + 1) * u * acos(-1) / 16));
}

/* Each row of the product is a sum of whole rows, which compilers turn into vector instructions. */
static inline void multiply_blocks(float left[8][8], int turned, float right[8][8], float out[8][8]) {
    for (int row = 0; row < 8; row++) {
        float sum[8] = {0};
        for (int k = 0; k < 8; k++)
#pragma GCC unroll 1
            for (int x = 0; x < 8; x++) sum[x] += (turned ? left[k][row] : left[row][k]) * right[k][x];
        memcpy(out[row], sum, sizeof sum);
    }
}

static void place_block_rows(const Py_buffer *blocks, const void *factors, const Py_buffer *out) {
    const Py_ssize_t *steps = blocks->strides, down = out->strides[0], across = out->strides[1];
    int16_t signs[64], values[64];
    float scales[64], scaled[8][8], half[8][8], pixels[8][8];
    memcpy(out->itemsize == 2 ? (void *)signs : (void *)scales, factors, 64 * (size_t)out->itemsize);
    for (Py_ssize_t y = 0; y < blocks->shape[0]; y++)
        for (Py_ssize_t x = 0; x < blocks->shape[1]; x++) {
            const char *from = (const char *)blocks->buf + y * steps[0] + x * steps[1];
            char *to = (char *)out->buf + 8 * (y * down + x * across);
            if (steps[2] == 16 && steps[3] == 2) memcpy(values, from, sizeof values);
            else for (int i = 0; i < 64; i++) memcpy(values + i, from + i / 8 * steps[2] + i % 8 * steps[3], 2);
            if (out->itemsize == 2) {
                for (int i = 0; i < 64; i++) values[i] = (int16_t)(values[i] * signs[i]);
                for (int row = 0; row < 8; row++)
                    for (int i = 0; i < 8; i++) memcpy(to + row * down + i * across, values + 8 * row + i, 2);
                continue;
            }
            for (int row = 0; row < 8; row++)
                for (int i = 0; i < 8; i++) scaled[row][i] = values[8 * row + i] * scales[8 * row + i];
            scaled[0][0] += 8 * 128;
            multiply_blocks(scaled, 0, COSINES, half);
            multiply_blocks(COSINES, 1, half, pixels);
            for (int row = 0; row < 8; row++)
                for (int i = 0; i < 8; i++) memcpy(to + row * down + i * across, &pixels[row][i], 4);
        }
}

static PyObject *place_blocks(PyObject *module, PyObject *arguments) {
    PyObject *source, *entries, *target, *result = NULL;
    Py_buffer *blocks, *factors, *out;
    Held held = {NULL, 0};
    (void)module;
    if (!PyArg_ParseTuple(arguments, "OOO", &source, &entries, &target)) return NULL;
    if (make_room(&held, 3) && (blocks = hold(&held, source, PyBUF_STRIDES)) &&
        (factors = hold(&held, entries, PyBUF_SIMPLE)) &&
        (out = hold(&held, target, PyBUF_STRIDES | PyBUF_WRITABLE)) &&
        require(blocks->ndim == 4 && blocks->itemsize == 2 && blocks->shape[2] == 8 &&
                    blocks->shape[3] == 8 && out->ndim == 2 && (out->itemsize == 2 || out->itemsize == 4) &&
                    factors->len == 64 * out->itemsize && out->shape[0] == 8 * blocks->shape[0] &&
                    out->shape[1] == 8 * blocks->shape[1],
                "the blocks, their factors and their place do not have the same shape")) {
        PyThreadState *saved = out->len > 50000 ? PyEval_SaveThread() : NULL;
        place_block_rows(blocks, factors->buf, out);
        if (saved) PyEval_RestoreThread(saved);
        result = Py_NewRef(Py_None);
    }
    let_go(&held);
    return result;
}

#include "spans.h"
#include "varints.h"
/* It uses what spans.h defines. */
#include "render.h"

/* ---- The module ---- */

static PyObject *instruction_sets(PyObject *module, PyObject *nothing) {
    (void)module, (void)nothing;
    PyObject *names = PyList_New(0);
    for (int i = 0; names && i < usable_loops(); i++) {
        PyObject *name = PyUnicode_FromString(LOOPS[i].name);
        if (!name || PyList_Append(names, name) < 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *use(PyObject *module, PyObject *name) {
    (void)module;
    for (int i = 0; PyUnicode_Check(name) && i < usable_loops(); i++)
        if (!PyUnicode_CompareWithASCIIString(name, LOOPS[i].name)) {
            loops = &LOOPS[i];
            return Py_NewRef(Py_None);
        }
    require(0, "this processor has no such instruction set");
    return NULL;
}

static PyMethodDef METHODS[] = {
    {"gather", gather, METH_VARARGS, NULL},
    {"frame", frame, METH_VARARGS, NULL},
    {"unpack_bits", unpack_bits, METH_VARARGS, NULL},
    {"file_marks", file_marks, METH_O, NULL},
    {"crc32c", crc32c, METH_VARARGS, "Do what google_crc32c.extend does, without the GIL."},
    {"page_crcs", page_crcs, METH_VARARGS, NULL},
    {"read_spans", read_spans, METH_VARARGS, NULL},
    {"index_bounds", index_bounds, METH_VARARGS,
     "(indexes, owners, records, out): write the start of each frame to out[0], and its end to out[1]."},
    {"copy_spans", copy_spans, METH_VARARGS,
     "(buffers, owners or None, starts, ends, out): fill `out` with the spans, end to end."},
    {"find_values", find_values, METH_VARARGS,
     "(frames, offsets, keys, kinds, out): write a state, start and end to out[key, :, record]."},
    {"count_varints", count_varints, METH_VARARGS,
     "(data, starts, ends, offsets): write the offsets that each span's numbers will have."},
    {"read_varints", read_varints, METH_VARARGS,
     "(data, starts, ends, lowest, highest, out): return whether sound numbers within the bounds filled `out`."},
    {"render", render, METH_VARARGS,
     "(sources, jobs, out, left, channels, table, channels_first, erases_last, decoder): do the jobs, and "
     "mark in `left` those whose files were not decoded."},
    {"jpeg_shapes", jpeg_shapes, METH_VARARGS, "(files, out): write each shape, or zeros if in doubt."},
    {"place_blocks", place_blocks, METH_VARARGS, NULL},
    {"instruction_sets", instruction_sets, METH_NOARGS, "List those that can run here, slowest first."},
    {"use", use, METH_O, "Choose an instruction set, so that each can be tested."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef MODULE = {
    PyModuleDef_HEAD_INIT, .m_name = "_kernels", .m_size = -1, .m_methods = METHODS,
};

PyMODINIT_FUNC PyInit__kernels(void) {
    fill_tables();
    fill_cosines();
    loops = &LOOPS[usable_loops() - 1];
    return PyModule_Create(&MODULE);
}
