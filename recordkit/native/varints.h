/* Packed lists of varints to integers. kernels.c includes this after spans.h. These say only whether
 * all is well: format/features.py and format/decode.py give the same numbers, and name what is wrong. */

#define HIGH_BITS 0x8080808080808080u
#define WINDOW 64 /* Bytes whose varints are found together, so that no branch depends on their sizes. */
#define LONGEST_VARINT 10

/* Give the span of list `i`. Return whether it lies in the data. */
static inline int span_at(const Py_buffer *data, const Py_buffer *starts, const Py_buffer *ends, size_t i,
                          Span *span) {
    size_t start = index_at(starts, i), end = index_at(ends, i);
    if (start > end || end > (size_t)data->len) return 0;
    *span = (Span){(const uint8_t *)data->buf + start, (const uint8_t *)data->buf + end};
    return 1;
}

static PyObject *count_varints(PyObject *module, PyObject *arguments) {
    PyObject *given[4], *result = NULL;
    Py_buffer *data, *starts, *ends, *out;
    Held held = {NULL, 0};
    (void)module;
    if (!PyArg_ParseTuple(arguments, "OOOO", given, given + 1, given + 2, given + 3)) return NULL;
    if (make_room(&held, 4) && (data = hold(&held, given[0], PyBUF_SIMPLE)) &&
        (starts = hold_numbers(&held, given[1], 0, -1)) &&
        (ends = hold_numbers(&held, given[2], 0, starts->len / 8)) &&
        (out = hold_numbers(&held, given[3], PyBUF_WRITABLE, starts->len / 8 + 1))) {
        size_t count = (size_t)starts->len / 8, total = 0, i = 0;
        PyThreadState *saved = leave_gil((size_t)data->len);
        put_number(out, 0, 0);
        for (Span list; i < count && span_at(data, starts, ends, i, &list); i++) {
            for (; list.end - list.at >= 8; list.at += 8)
                total += ((~word_at(list.at) & HIGH_BITS) >> 7) * 0x0101010101010101u >> 56;
            for (; list.at < list.end; list.at++) total += *list.at < 0x80;
            put_number(out, i + 1, total);
        }
        return_to_gil(saved);
        if (require(i == count, "the spans do not fit their buffers")) result = Py_NewRef(Py_None);
    }
    let_go(&held);
    return result;
}

typedef struct {
    uint8_t *at, *end;
    uint64_t lowest, range; /* A number may be `range` more than `lowest`, at most. */
} Integers;

/* Append a list's numbers, in `width` bytes each. Bytes up to `limit` may be read. */
static inline __attribute__((always_inline)) int append_varints(Span list, const uint8_t *limit, Integers *out,
                                                                size_t width) {
    static const uint32_t DIGITS[] = {0, 0x7F, 0x7F7F, 0x7F7F7F, 0x7F7F7F7F};
    Integers to = *out;
    while (list.at < list.end) {
        size_t size = list.end - list.at < WINDOW ? (size_t)(list.end - list.at) : WINDOW, first = 0;
        const uint8_t *from = list.at;
        uint8_t spare[WINDOW + 8];
        if ((size_t)(limit - from) < sizeof spare) from = memcpy(memset(spare, 0, sizeof spare), from, size);
        uint64_t lasts = 0; /* A bit for each byte that ends a varint. */
        for (size_t i = 0; i < size; i += 8)
            lasts |= (~word_at(from + i) & HIGH_BITS) * 0x0002040810204081u >> 56 << i;
        if (!(lasts &= UINT64_MAX >> (WINDOW - size))) return 0;
        for (; lasts; lasts &= lasts - 1) {
            size_t next = (size_t)__builtin_ctzll(lasts) + 1, length = next - first;
            uint64_t number = 0;
            if (__builtin_expect(length <= 4, 1)) {
                uint32_t digits = (uint32_t)word_at(from + first) & DIGITS[length];
                digits -= (digits & 0x7F007F00) >> 1;
                number = (digits & 0xFFFF) | digits >> 16 << 14;
            } else {
                if (length > LONGEST_VARINT) return 0;
                for (size_t i = 0; i < length; i++) number |= (uint64_t)(from[first + i] & 0x7F) << 7 * i;
            }
            if (number - to.lowest > to.range || to.at == to.end) return 0;
            memcpy(to.at, &number, width);
            to.at += width;
            first = next;
        }
        list.at += first;
    }
    out->at = to.at;
    return 1;
}

static PyObject *read_varints(PyObject *module, PyObject *arguments) {
    PyObject *given[4], *result = NULL;
    Py_buffer *data, *starts, *ends, *out;
    long long lowest, highest;
    Held held = {NULL, 0};
    (void)module;
    if (!PyArg_ParseTuple(arguments, "OOOLLO", given, given + 1, given + 2, &lowest, &highest, given + 3))
        return NULL;
    if (make_room(&held, 4) && (data = hold(&held, given[0], PyBUF_SIMPLE)) &&
        (starts = hold_numbers(&held, given[1], 0, -1)) &&
        (ends = hold_numbers(&held, given[2], 0, starts->len / 8)) &&
        (out = hold(&held, given[3], PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)) &&
        require(out->itemsize == 1 || out->itemsize == 2 || out->itemsize == 4 || out->itemsize == 8,
                "the integers have an unknown size")) {
        size_t count = (size_t)starts->len / 8;
        const uint8_t *limit = (const uint8_t *)data->buf + data->len;
        Integers to = {out->buf, (uint8_t *)out->buf + out->len, (uint64_t)lowest,
                       (uint64_t)highest - (uint64_t)lowest};
        int inside = 1, sound = lowest <= highest;
        PyThreadState *saved = leave_gil((size_t)out->len);
        Span list;
        for (size_t i = 0; sound && i < count && (inside = span_at(data, starts, ends, i, &list)); i++)
            sound = out->itemsize == 8   ? append_varints(list, limit, &to, 8)
                    : out->itemsize == 4 ? append_varints(list, limit, &to, 4)
                    : out->itemsize == 2 ? append_varints(list, limit, &to, 2)
                                         : append_varints(list, limit, &to, 1);
        return_to_gil(saved);
        if (require(inside, "the spans do not fit their buffers")) result = PyBool_FromLong(sound && to.at == to.end);
    }
    let_go(&held);
    return result;
}
