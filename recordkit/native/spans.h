/* The kernels for records that differ in size. kernels.c includes this. Without them, Arrow and NumPy
 * do the same in format/ and dataset/, at some milliseconds for each block. */

#define WORTH_THE_GIL 200000 /* Bytes. Winning the GIL back from a thread takes longer than less work. */
#define MOST_KEYS 64
#define DELIMITED(field) ((field) << 3 | 2)

static PyThreadState *leave_gil(size_t bytes) { return bytes > WORTH_THE_GIL ? PyEval_SaveThread() : NULL; }

static void return_to_gil(PyThreadState *saved) {
    if (saved) PyEval_RestoreThread(saved);
}

static Py_buffer *hold_numbers(Held *held, PyObject *object, int flags, Py_ssize_t count) {
    Py_buffer *view = hold(held, object, PyBUF_C_CONTIGUOUS | flags);
    int fits = view && require(view->itemsize == 8 && (count < 0 || view->len / 8 == count),
                               "an int64 array has another type or length");
    return fits ? view : NULL;
}

static inline void put_number(const Py_buffer *numbers, size_t i, uint64_t number) {
    memcpy((uint8_t *)numbers->buf + 8 * i, &number, 8);
}

/* Hold each buffer of a tuple, and make room for `more`. */
static int hold_all(Held *held, PyObject *tuple, Py_ssize_t more) {
    if (!make_room(held, PyTuple_Size(tuple) + more)) return 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++)
        if (!hold(held, PyTuple_GetItem(tuple, i), PyBUF_SIMPLE)) return 0;
    return 1;
}

static PyObject *index_bounds(PyObject *module, PyObject *arguments) {
    PyObject *indexes, *given[3], *result = NULL;
    Py_buffer *owners, *records, *out;
    Held held = {NULL, 0};
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!OOO", &PyTuple_Type, &indexes, given, given + 1, given + 2)) return NULL;
    if (hold_all(&held, indexes, 3) && (owners = hold_numbers(&held, given[0], 0, -1)) &&
        (records = hold_numbers(&held, given[1], 0, owners->len / 8)) &&
        (out = hold_numbers(&held, given[2], PyBUF_WRITABLE, owners->len / 4))) {
        size_t count = (size_t)owners->len / 8, i = 0;
        for (; i < count; i++) {
            size_t owner = index_at(owners, i), record = index_at(records, i);
            if (owner >= (size_t)PyTuple_Size(indexes) || record >= (size_t)held.views[owner].len / 8) break;
            put_number(out, i, record ? index_at(&held.views[owner], record - 1) : 0);
            put_number(out, count + i, index_at(&held.views[owner], record));
        }
        if (require(i == count, "a record is out of range")) result = Py_NewRef(Py_None);
    }
    let_go(&held);
    return result;
}

static PyObject *copy_spans(PyObject *module, PyObject *arguments) {
    PyObject *sources, *given[4], *result = NULL;
    Py_buffer *owners = NULL, *starts, *ends, *out;
    Held held = {NULL, 0};
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!OOOO", &PyTuple_Type, &sources, given, given + 1, given + 2, given + 3))
        return NULL;
    if (hold_all(&held, sources, 4) && (starts = hold_numbers(&held, given[1], 0, -1)) &&
        (given[0] == Py_None || (owners = hold_numbers(&held, given[0], 0, starts->len / 8))) &&
        (ends = hold_numbers(&held, given[2], 0, starts->len / 8)) &&
        (out = hold(&held, given[3], PyBUF_WRITABLE))) {
        size_t count = (size_t)starts->len / 8, source_count = (size_t)PyTuple_Size(sources), at = 0, i = 0;
        PyThreadState *saved = leave_gil((size_t)out->len);
        for (; i < count; i++) {
            size_t owner = owners ? index_at(owners, i) : 0, start = index_at(starts, i), end = index_at(ends, i);
            if (owner >= source_count || start > end || end > (size_t)held.views[owner].len ||
                end - start > (size_t)out->len - at)
                break;
            if (start < end) memcpy((uint8_t *)out->buf + at, (uint8_t *)held.views[owner].buf + start, end - start);
            at += end - start;
        }
        return_to_gil(saved);
        if (require(i == count && at == (size_t)out->len, "the spans do not fit their buffers"))
            result = Py_NewRef(Py_None);
    }
    let_go(&held);
    return result;
}

typedef struct {
    const uint8_t *at, *end;
} Span;

/* Take a field with this tag off the front of a message. Return whether a whole one is there. */
static inline int take_field(Span *message, uint8_t tag, Span *content) {
    const uint8_t *at = message->at;
    if (at == message->end || *at++ != tag) return 0;
    uint64_t size = 0;
    for (int shift = 0;; shift += 7) {
        if (at == message->end || shift > 28) return 0;
        uint8_t byte = *at++;
        size |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) break;
    }
    if (size > (uint64_t)(message->end - at)) return 0;
    *content = (Span){at, at + size};
    message->at = content->end;
    return 1;
}

enum { ABSENT, NO_VALUE, ONE_VALUE, UNUSUAL };

/* Give the state and the value of each key. Return 0 unless the Example is spelled as writers do. */
static int find_in(Span example, const Py_buffer *keys, const uint8_t *kinds, size_t key_count,
                   uint8_t *states, Span *values) {
    Span features, entry, key, feature, list, padding;
    if (!take_field(&example, DELIMITED(1), &features)) return 0;
    take_field(&example, DELIMITED(15), &padding);
    while (take_field(&features, DELIMITED(1), &entry)) {
        if (!take_field(&entry, DELIMITED(1), &key) || !take_field(&entry, DELIMITED(2), &feature)) return 0;
        uint8_t kind = feature.at < feature.end ? *feature.at : 0;
        if (kind != DELIMITED(1) && kind != DELIMITED(2) && kind != DELIMITED(3)) return 0;
        if (!take_field(&feature, kind, &list) || feature.at != feature.end || entry.at != entry.end) return 0;
        for (size_t k = 0; k < key_count; k++) {
            if (keys[k].len != key.end - key.at || memcmp(keys[k].buf, key.at, (size_t)keys[k].len)) continue;
            uint8_t state = take_field(&list, DELIMITED(1), &values[k]) ? ONE_VALUE : NO_VALUE;
            states[k] = states[k] != ABSENT || kind != kinds[k] || list.at != list.end ? UNUSUAL : state;
        }
    }
    return features.at == features.end && example.at == example.end;
}

static PyObject *find_values(PyObject *module, PyObject *arguments) {
    PyObject *keys, *given[4], *result = NULL;
    Py_buffer *data, *offsets, *kinds, *out;
    Held held = {NULL, 0};
    (void)module;
    if (!PyArg_ParseTuple(arguments, "OOO!OO", given, given + 1, &PyTuple_Type, &keys, given + 2, given + 3))
        return NULL;
    Py_ssize_t key_count = PyTuple_Size(keys);
    if (hold_all(&held, keys, 4) && (data = hold(&held, given[0], PyBUF_SIMPLE)) &&
        (offsets = hold_numbers(&held, given[1], 0, -1)) && (kinds = hold(&held, given[2], PyBUF_SIMPLE)) &&
        require(offsets->len && kinds->len == key_count && key_count <= MOST_KEYS, "the keys do not fit") &&
        (out = hold_numbers(&held, given[3], PyBUF_WRITABLE, 3 * key_count * (offsets->len / 8 - 1)))) {
        size_t count = (size_t)offsets->len / 8 - 1, i = 0;
        const uint8_t *base = data->buf;
        PyThreadState *saved = leave_gil(256 * count);
        for (; i < count; i++) {
            size_t start = index_at(offsets, i), end = index_at(offsets, i + 1);
            uint8_t states[MOST_KEYS] = {ABSENT};
            Span values[MOST_KEYS];
            if (start > end || end > (size_t)data->len || end - start < HEADER + FOOTER ||
                !find_in((Span){base + start + HEADER, base + end - FOOTER}, held.views, kinds->buf,
                         (size_t)key_count, states, values))
                break;
            for (size_t k = 0; k < (size_t)key_count; k++) {
                int has = states[k] == ONE_VALUE;
                put_number(out, 3 * k * count + i, states[k]);
                put_number(out, (3 * k + 1) * count + i, has ? (uint64_t)(values[k].at - base) : start);
                put_number(out, (3 * k + 2) * count + i, has ? (uint64_t)(values[k].end - base) : start);
            }
        }
        return_to_gil(saved);
        result = PyBool_FromLong(i == count);
    }
    let_go(&held);
    return result;
}
