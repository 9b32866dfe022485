/* The kernel that takes images from their files or arrays to their places in a batch. kernels.c includes
 * this. transforms/jobs.py says what a job means, and transforms/one_picture.py is the twin. */

#include "colour.h"
#include "decoder.h"
#include "resize.h"

#define PLAIN_JPEG 1
#define LONGEST_SIDE (1 << 28)
#define MOST_BYTES 1e11 /* Of one image or buffer. Sizes are multiplied as doubles, so none can wrap. */

typedef struct {
    int64_t top, left, height, width;
} Box;

typedef struct {
    int64_t row, source, offset, height, width, channels, is_file, shrink;
    Box window;
    int64_t size[2], filter;
    Box part;
    double fill;
    int64_t mirrored[2], transposed;
    Box erased;
    int64_t order[4];
    double factors[4];
    int64_t place;
} Job;

typedef struct {
    uint8_t *data;
    ptrdiff_t row, pixel, channel; /* In bytes. */
    size_t height, width;
} View;

enum { COLUMN_TAPS, ROW_TAPS, LAST_ROWS, NARROWED, RESIZED, PADDED, TINTED, BUFFERS };

/* What the jobs of one call share. */
typedef struct {
    size_t channels;
    int channels_first, erases_last, has_avx2;
    const uint8_t *table;
    const Decoder *jpeg;
    void *decoder;
    uint8_t *buffers[BUFFERS];
    size_t rooms[BUFFERS];
} Canvas;

typedef enum { DONE, UNDECODED, BAD_JOB, NO_MEMORY } Outcome;

static uint8_t *room_for(Canvas *canvas, int buffer, double size) {
    if (size > MOST_BYTES) return NULL;
    if (size >= (double)canvas->rooms[buffer]) {
        free(canvas->buffers[buffer]);
        canvas->buffers[buffer] = malloc((size_t)(size * 1.25) + 1);
        canvas->rooms[buffer] = canvas->buffers[buffer] ? (size_t)(size * 1.25) + 1 : 0;
    }
    return canvas->buffers[buffer];
}

/* ---- Placing ---- */

/* Inlined with constant channels, so that the usual cases have no inner loop. */
static inline void place_row(const uint8_t *from, View source, uint8_t *to, View out, size_t channels,
                             const uint8_t *table) {
    for (size_t x = 0; x < out.width; x++, from += source.pixel, to += out.pixel)
        for (size_t c = 0; c < channels; c++) {
            uint8_t value = from[(ptrdiff_t)c * source.channel], *place = to + (ptrdiff_t)c * out.channel;
            if (table) memcpy(place, table + 4 * (256 * c + value), 4);
            else *place = value;
        }
}

/* Colour pixels. Each move takes a byte too many, which the next covers. */
static void move_row(const uint8_t *from, ptrdiff_t step, uint8_t *to, ptrdiff_t out_step, ptrdiff_t width) {
    memcpy(to, from, 3); /* The first and the last pixel may have no fourth byte. */
    for (ptrdiff_t x = 1; x < width - 1; x++) memcpy(to + x * out_step, from + x * step, 4);
    memcpy(to + (width - 1) * out_step, from + (width - 1) * step, 3);
}

static void place(View source, View out, size_t channels, const uint8_t *table) {
    int side_by_side = !table && (channels == 1 || (source.channel == 1 && out.channel == 1));
    int packed = side_by_side && source.pixel == (ptrdiff_t)channels && out.pixel == source.pixel;
    int moved = side_by_side && channels == 3 && (labs(source.pixel) == 3 || labs(source.pixel) == 4);
    for (size_t y = 0; y < out.height; y++) {
        const uint8_t *from = source.data + (ptrdiff_t)y * source.row;
        uint8_t *to = out.data + (ptrdiff_t)y * out.row;
        if (packed) memmove(to, from, out.width * channels);
        else if (moved) move_row(from, source.pixel, to, out.pixel, (ptrdiff_t)out.width);
        else if (channels == 3 && table) place_row(from, source, to, out, 3, table);
        else if (channels == 3) place_row(from, source, to, out, 3, NULL);
        else if (channels == 1 && table) place_row(from, source, to, out, 1, table);
        else if (channels == 1) place_row(from, source, to, out, 1, NULL);
        else place_row(from, source, to, out, channels, table);
    }
}

static View part_of(View view, Box box) {
    view.data += box.top * view.row + box.left * view.pixel;
    view.height = (size_t)box.height, view.width = (size_t)box.width;
    return view;
}

/* A new view in one of the buffers. Its `data` is NULL if there is no memory. */
static View view_in(Canvas *canvas, int buffer, size_t height, size_t width, size_t pixel) {
    uint8_t *data = room_for(canvas, buffer, (double)height * (double)width * (double)pixel);
    return (View){data, (ptrdiff_t)(width * pixel), (ptrdiff_t)pixel, 1, height, width};
}

/* ---- From the source to a part of the resized window ---- */

/* Give a box of the source divided by `shrink`. */
static Outcome source_box(Canvas *canvas, const Job *job, const Py_buffer *source, Box box, View *view) {
    uint8_t *data = source->buf;
    if (!job->is_file) {
        if (job->offset < 0 || box.top + box.height > job->height || box.left + box.width > job->width ||
            (double)job->offset + (double)job->height * (double)job->width * (double)job->channels > (double)source->len)
            return BAD_JOB;
        *view = part_of((View){data + job->offset, job->width * job->channels, job->channels, 1, 0, 0}, box);
        return DONE;
    }
    if (!canvas->jpeg || job->is_file != PLAIN_JPEG || box.top + box.height > 65535 || box.left + box.width > 65535) return UNDECODED;
    if (!canvas->decoder && !(canvas->decoder = canvas->jpeg->open())) return NO_MEMORY;
    Window window = {(int)job->shrink, (int)box.top, (int)box.left, (int)box.height, (int)box.width, (int)job->channels};
    size_t stride = 0;
    data = (uint8_t *)canvas->jpeg->window(canvas->decoder, data, (size_t)source->len, &window, &stride);
    *view = (View){data, (ptrdiff_t)stride, job->channels, 1, (size_t)box.height, (size_t)box.width};
    return data ? DONE : UNDECODED;
}

static inline int64_t nearest(int64_t i, int64_t old, int64_t count) {
    int64_t found = (int64_t)(((double)i + 0.5) * ((double)old / (double)count));
    return found < old ? found : old - 1;
}

static Outcome picked(Canvas *canvas, const Job *job, const Py_buffer *source, Box part, View *view) {
    View old;
    Outcome outcome = source_box(canvas, job, source, job->window, &old);
    if (outcome != DONE) return outcome;
    size_t size = (size_t)job->channels;
    size_t *columns = (size_t *)room_for(canvas, COLUMN_TAPS, (double)part.width * sizeof(size_t));
    *view = view_in(canvas, RESIZED, (size_t)part.height, (size_t)part.width, size);
    if (!columns || !view->data) return NO_MEMORY;
    for (int64_t x = 0; x < part.width; x++) columns[x] = size * (size_t)nearest(part.left + x, job->window.width, job->size[1]);
    const uint8_t *above = NULL;
    for (int64_t y = 0; y < part.height; y++) {
        const uint8_t *from = old.data + nearest(part.top + y, job->window.height, job->size[0]) * old.row;
        uint8_t *to = view->data + y * view->row;
        if (y && from == above) memcpy(to, to - view->row, view->width * size);
        else if (size == 1) for (size_t x = 0; x < view->width; x++) to[x] = from[columns[x]];
        else for (size_t x = 0; x < view->width; x++) copy(to + x * size, from + columns[x], size);
        above = from;
    }
    return DONE;
}

/* Work out the taps of `count` new pixels from `start`, and give the old pixels that they see. */
static int axis_taps(Canvas *canvas, int buffer, const Job *job, int along, int64_t start, int64_t count, Taps *taps,
                     int64_t *first, int64_t *seen) {
    int64_t from = along ? job->window.left : job->window.top, length = along ? job->window.width : job->window.height;
    int64_t origin = from / job->shrink, stop, other;
    double shrink = (double)job->shrink;
    Axis axis = {(double)from / shrink - (double)origin, (double)length / shrink / (double)job->size[along],
                 (from + length + job->shrink - 1) / job->shrink - origin, (int)job->filter};
    reach(&axis, start, first, &other), reach(&axis, start + count - 1, &other, &stop);
    size_t most = most_taps(&axis, start, (size_t)count), size = taps_bytes(most, (size_t)count);
    uint8_t *memory = room_for(canvas, buffer, (double)size);
    if (!memory) return 0;
    *taps = taps_of(&axis, start, (size_t)count, most, *first, memset(memory, 0, size));
    *seen = stop - *first, *first += origin;
    return 1;
}

static Outcome filtered(Canvas *canvas, const Job *job, const Py_buffer *source, Box part, View *view) {
    Taps down, across;
    Box seen;
    View old;
    if (!axis_taps(canvas, ROW_TAPS, job, 0, part.top, part.height, &down, &seen.top, &seen.height) ||
        !axis_taps(canvas, COLUMN_TAPS, job, 1, part.left, part.width, &across, &seen.left, &seen.width))
        return NO_MEMORY;
    Outcome outcome = source_box(canvas, job, source, seen, &old);
    if (outcome != DONE) return outcome;
    size_t channels = (size_t)job->channels, width = padded((size_t)part.width), size = old.width * channels;
    size_t beyond = across.count * channels + OVERREAD; /* Taps with no weight may lie outside. */
    View narrowed = view_in(canvas, NARROWED, old.height + down.count + 1, width, 4);
    uint8_t *spare = room_for(canvas, LAST_ROWS, 2 * (double)(size + beyond));
    *view = view_in(canvas, RESIZED, (size_t)part.height, width, 4);
    if (!narrowed.data || !spare || !view->data) return NO_MEMORY;
    void (*to_width)(const uint8_t *const[2], size_t, const Taps *, size_t, uint8_t *const[2]) = across_portable;
    void (*to_height)(const uint8_t *, size_t, const Taps *, size_t, uint8_t *) = down_portable;
#ifdef X86
    if (canvas->has_avx2) to_width = across_avx2, to_height = down_avx2;
#endif
    for (size_t y = 0; y < old.height; y += 2) {
        const uint8_t *rows[2];
        for (size_t i = 0; i < 2; i++) {
            size_t row = y + i < old.height ? y + i : y;
            rows[i] = old.data + (ptrdiff_t)row * old.row;
            if ((old.height - 1 - row) * (size_t)old.row < beyond)
                rows[i] = memcpy(memset(spare + i * (size + beyond), 0, size + beyond), rows[i], size);
        }
        uint8_t *const out[2] = {narrowed.data + y * 4 * width, narrowed.data + (y + 1) * 4 * width};
        to_width(rows, channels, &across, width, out);
    }
    memset(narrowed.data + old.height * 4 * width, 0, down.count * 4 * width);
    for (size_t y = 0; y < view->height; y++) to_height(narrowed.data, 4 * width, &down, y, view->data + y * 4 * width);
    view->width = (size_t)part.width;
    return DONE;
}

/* Give the job's part, filled where it sticks out. */
static Outcome cut_out(Canvas *canvas, const Job *job, const Py_buffer *source, View *view) {
    Box part = job->part, inside = {part.top < 0 ? 0 : part.top, part.left < 0 ? 0 : part.left, 0, 0};
    inside.height = (part.top + part.height < job->size[0] ? part.top + part.height : job->size[0]) - inside.top;
    inside.width = (part.left + part.width < job->size[1] ? part.left + part.width : job->size[1]) - inside.left;
    int is_seen = inside.height > 0 && inside.width > 0;
    View found = {NULL, 0, job->channels, 1, 0, 0};
    if (is_seen) {
        Box moved = {job->window.top + inside.top, job->window.left + inside.left, inside.height, inside.width};
        int as_it_is = job->size[0] == job->window.height && job->size[1] == job->window.width;
        if (job->shrink > 1 && (as_it_is || job->filter == NEAREST)) return BAD_JOB;
        if (!as_it_is && job->filter != NEAREST && job->channels > 4) return BAD_JOB;
        Outcome outcome = as_it_is ? source_box(canvas, job, source, moved, &found)
                                   : (job->filter == NEAREST ? picked : filtered)(canvas, job, source, inside, &found);
        *view = found;
        if (outcome != DONE || (inside.height == part.height && inside.width == part.width)) return outcome;
    }
    *view = view_in(canvas, PADDED, (size_t)part.height, (size_t)part.width, (size_t)found.pixel);
    if (!view->data) return NO_MEMORY;
    memset(view->data, (int)job->fill, view->height * (size_t)view->row);
    inside.top -= part.top, inside.left -= part.left;
    if (is_seen) place(found, part_of(*view, inside), (size_t)found.pixel, NULL);
    return DONE;
}

/* ---- One job ---- */

static int is_box(Box box, int64_t least_corner, int64_t least_side) {
    return box.top >= least_corner && box.left >= least_corner && box.top <= LONGEST_SIDE && box.left <= LONGEST_SIDE &&
           box.height >= least_side && box.width >= least_side && box.height <= LONGEST_SIDE && box.width <= LONGEST_SIDE;
}

static int is_sound(const Canvas *canvas, const Job *job) {
    int sound = is_box((Box){job->size[0], job->size[1], job->height, job->width}, 1, 1) && is_box(job->window, 0, 1) &&
                is_box(job->part, -LONGEST_SIDE, 1) && is_box(job->erased, 0, 0) &&
                (job->channels == 1 || job->channels == (int64_t)canvas->channels) &&
                (job->shrink == 1 || job->shrink == 2 || job->shrink == 4 || job->shrink == 8) &&
                job->filter >= NEAREST && job->filter <= BICUBIC && job->place >= 0 && job->fill >= 0 &&
                job->fill <= 255;
    for (int i = 0; i < 4; i++)
        if (job->order[i] >= 0)
            sound &= job->order[i] <= HUE && (canvas->channels == 1 || canvas->channels == 3) &&
                     fabs(job->factors[job->order[i] & 3]) <= (job->order[i] == HUE ? 0.5 : 1e9);
    return sound;
}

static Outcome tinted(Canvas *canvas, const Job *job, View *view) {
    View own = view_in(canvas, TINTED, view->height, view->width, 4);
    if (!own.data) return NO_MEMORY;
    memset(own.data, 0, own.height * (size_t)own.row);
    place(*view, own, 3, NULL);
    void (*adjusting)(uint32_t *, size_t, int64_t, double) = adjust_portable;
#ifdef X86
    if (canvas->has_avx2) adjusting = adjust_avx2;
#endif
    for (int i = 0; i < 4; i++)
        if (job->order[i] >= 0)
            adjusting((uint32_t *)own.data, own.height * own.width, job->order[i], job->factors[job->order[i]]);
    *view = own;
    return DONE;
}

static Outcome render_job(Canvas *canvas, const Job *job, const Py_buffer *source, const Py_buffer *batch) {
    if (!is_sound(canvas, job)) return BAD_JOB;
    int64_t height = job->transposed ? job->part.width : job->part.height;
    int64_t width = job->transposed ? job->part.height : job->part.width;
    ptrdiff_t item = canvas->table ? 4 : 1, channels = (ptrdiff_t)canvas->channels;
    if ((double)job->place + (double)height * (double)width * (double)(channels * item) > (double)batch->len ||
        job->erased.top + job->erased.height > height || job->erased.left + job->erased.width > width)
        return BAD_JOB;
    View view, out = {(uint8_t *)batch->buf + job->place, width * channels * item, channels * item, item,
                      (size_t)height, (size_t)width};
    if (canvas->channels_first) out.row = width * item, out.pixel = item, out.channel = height * width * item;
    Outcome outcome = cut_out(canvas, job, source, &view);
    if (outcome != DONE) return outcome;
    view.channel = job->channels > 1; /* Grey fills all the channels. */
    int adjusts = job->order[0] >= 0 || job->order[1] >= 0 || job->order[2] >= 0 || job->order[3] >= 0;
    if (adjusts && (outcome = tinted(canvas, job, &view)) != DONE) return outcome;
    if (job->mirrored[0]) view.data += (job->part.height - 1) * view.row, view.row = -view.row;
    if (job->mirrored[1]) view.data += (job->part.width - 1) * view.pixel, view.pixel = -view.pixel;
    if (job->transposed) view = (View){view.data, view.pixel, view.row, view.channel, view.width, view.height};
    place(view, out, canvas->channels, canvas->table);
    if (job->erased.height && job->erased.width) {
        uint8_t black = 0;
        View erased = part_of(out, job->erased);
        if (canvas->table && canvas->erases_last)
            for (size_t y = 0; y < erased.height; y++)
                for (ptrdiff_t c = 0; c < channels; c++)
                    for (size_t x = 0; x < erased.width; x++)
                        memset(erased.data + (ptrdiff_t)y * out.row + (ptrdiff_t)x * out.pixel + c * out.channel, 0, 4);
        else place((View){&black, 0, 0, 0, 0, 0}, erased, canvas->channels, canvas->table);
    }
    return DONE;
}

static PyObject *render(PyObject *module, PyObject *arguments) {
    PyObject *sources, *given[4], *capsule, *result = NULL;
    Py_buffer *jobs, *batch, *left, *table = NULL;
    Py_ssize_t channels;
    Canvas canvas = {.has_avx2 = !strcmp(loops->name, "avx2")};
    Held held = {NULL, 0};
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!OOOnOppO", &PyTuple_Type, &sources, given, given + 1, given + 2, &channels,
                          given + 3, &canvas.channels_first, &canvas.erases_last, &capsule) ||
        (capsule != Py_None && !(canvas.jpeg = PyCapsule_GetPointer(capsule, DECODER_CAPSULE))))
        return NULL;
    if (hold_all(&held, sources, 4) && (jobs = hold(&held, given[0], PyBUF_SIMPLE)) &&
        (batch = hold(&held, given[1], PyBUF_WRITABLE)) && (left = hold(&held, given[2], PyBUF_WRITABLE)) &&
        (given[3] == Py_None || (table = hold(&held, given[3], PyBUF_SIMPLE))) &&
        require(jobs->len == left->len * (Py_ssize_t)sizeof(Job) && channels > 0 && channels <= LONGEST_SIDE &&
                    (!table || table->len == 1024 * channels),
                "the jobs, the flags and the table do not fit each other")) {
        size_t source_count = (size_t)PyTuple_Size(sources);
        Outcome outcome = DONE;
        canvas.channels = (size_t)channels, canvas.table = table ? table->buf : NULL;
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < left->len && outcome <= UNDECODED; i++) {
            Job job; /* A copy, so that another thread cannot change it after it has been checked. */
            memcpy(&job, (uint8_t *)jobs->buf + (size_t)i * sizeof job, sizeof job);
            outcome = (size_t)job.source < source_count ? render_job(&canvas, &job, &held.views[job.source], batch) : BAD_JOB;
            ((uint8_t *)left->buf)[i] = outcome == UNDECODED;
        }
        if (canvas.decoder) canvas.jpeg->close(canvas.decoder);
        for (int i = 0; i < BUFFERS; i++) free(canvas.buffers[i]);
        Py_END_ALLOW_THREADS
        if (outcome == NO_MEMORY) PyErr_NoMemory();
        else if (require(outcome != BAD_JOB, "a job does not fit its source or its place")) result = Py_NewRef(Py_None);
    }
    let_go(&held);
    return result;
}

/* ---- jpeg_shapes ---- */

/* Give the shape of a whole grey or colour JPEG that has blocks, and no stray bytes before its frame. */
static void jpeg_shape(const uint8_t *file, size_t size, uint64_t shape[3]) {
    int ends = 0;
    for (size_t at = size < 64 ? 0 : size - 64; at + 1 < size; at++) ends |= file[at] == 0xFF && file[at + 1] == 0xD9;
    if (!ends || file[0] != 0xFF || file[1] != 0xD8) return;
    for (size_t at = 2; at + 10 <= size && file[at] == 0xFF; at += 2 + (size_t)(file[at + 2] << 8 | file[at + 3])) {
        uint8_t marker = file[at + 1];
        if (marker == 0xC4 || marker == 0xDB || marker == 0xDD || marker == 0xFE || marker >> 4 == 0xE) continue;
        if (((marker >= 0xC0 && marker <= 0xC2) || marker == 0xC9 || marker == 0xCA) && file[at + 4] == 8 &&
            (file[at + 9] == 1 || file[at + 9] == 3)) {
            shape[0] = (uint64_t)(file[at + 5] << 8 | file[at + 6]), shape[1] = (uint64_t)(file[at + 7] << 8 | file[at + 8]);
            shape[2] = file[at + 9];
        }
        return;
    }
}

static PyObject *jpeg_shapes(PyObject *module, PyObject *arguments) {
    PyObject *files, *target, *result = NULL;
    Py_buffer *out;
    Held held = {NULL, 0};
    (void)module;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &files, &target)) return NULL;
    if (hold_all(&held, files, 1) && (out = hold_numbers(&held, target, PyBUF_WRITABLE, 3 * PyTuple_Size(files)))) {
        for (size_t i = 0; i < (size_t)PyTuple_Size(files); i++) {
            uint64_t shape[3] = {0};
            jpeg_shape(held.views[i].buf, (size_t)held.views[i].len, shape);
            for (size_t k = 0; k < 3; k++) put_number(out, 3 * i + k, shape[k]);
        }
        result = Py_NewRef(Py_None);
    }
    let_go(&held);
    return result;
}
