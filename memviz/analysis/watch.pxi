# What is kept of the figures as they go by: peaks, samples, and on request every value.

cdef enum:  # the figures whose peaks are kept
    REQUESTED, ALLOCATED, RESERVED, STRANDED, PEAK_COUNT

cdef struct Peak:
    uint64_t value
    int64_t event
    uint64_t figures[5]

cdef struct DeviceState:
    Peak peaks[<int>PEAK_COUNT]
    uint64_t low_requested, high_requested, high_reserved
    int64_t last_reserve


cdef inline bint has_fallen(DeviceState* state, const Figures* now) noexcept nogil:
    """Takes the figures after a free, and says whether they may be a peak."""
    state.low_requested = min(state.low_requested, now.requested)
    return now.reserved - now.allocated - now.cached > state.peaks[<int>STRANDED].value


cdef inline bint has_risen(DeviceState* state, const Figures* now) noexcept nogil:
    """The same after an alloc."""
    state.high_requested = max(state.high_requested, now.requested)
    state.high_reserved = max(state.high_reserved, now.reserved)
    return (
        now.requested > state.peaks[<int>REQUESTED].value
        or now.allocated > state.peaks[<int>ALLOCATED].value
        or now.reserved > state.peaks[<int>RESERVED].value
        or now.reserved - now.allocated - now.cached > state.peaks[<int>STRANDED].value
        or state.peaks[<int>RESERVED].event == state.last_reserve
    )


@cython.final
cdef class Watch:
    cdef Pieces pieces
    cdef vector[DeviceState] devices
    cdef const int64_t[::1] cuts
    cdef const uint8_t[::1] named
    cdef Py_ssize_t cuts_done
    cdef int32_t next_look  # no event before it needs one
    cdef uint64_t[:, :, ::1] samples
    cdef uint64_t[:, ::1] timeline

    def __init__(self, Pieces pieces):
        self.pieces = pieces
        self.devices.resize(pieces.devices.size())

    def follow(self, cuts, named, samples, timeline):
        self.cuts, self.named, self.samples, self.cuts_done = cuts, named, samples, 0
        self.next_look = 0
        self.timeline = np.empty((5, 0), np.uint64) if timeline is None else timeline

    cdef inline void copy_figures(self, int32_t device, uint64_t* out, size_t step) noexcept nogil:
        cdef Figures* now = &self.pieces.devices[device]
        out[0], out[step] = now.requested, now.allocated
        out[2 * step], out[3 * step] = now.reserved, now.cached
        out[4 * step] = self.pieces.pools_of_device.top(device)

    cdef inline int offer(
        self, int32_t event, int32_t device, int which, uint64_t value, bint tie
    ) except -1 nogil:
        cdef Peak* peak = &self.devices[device].peaks[which]
        if value > peak.value or tie and value == peak.value:
            peak.value, peak.event = value, event
            self.pieces.rank_holes()
            self.copy_figures(device, peak.figures, 1)
        return 0

    cdef int raise_peaks(self, int32_t event, int32_t device, uint8_t action) except -1 nogil:
        cdef Figures* now = &self.pieces.devices[device]
        cdef DeviceState* state = &self.devices[device]
        # The reserved peak is shown once the block that caused it is in place.
        cdef bint arrived = action == ALLOC and state.peaks[<int>RESERVED].event == state.last_reserve
        self.offer(event, device, REQUESTED, now.requested, False)
        self.offer(event, device, ALLOCATED, now.allocated, False)
        self.offer(event, device, RESERVED, now.reserved, arrived)
        self.offer(event, device, STRANDED, now.reserved - now.allocated - now.cached, False)
        if action == RESERVE:
            state.last_reserve = event
        return 0

    cdef int look(self, int32_t event, int32_t device) except -1 nogil:
        cdef bint is_cut = self.cuts_done < self.cuts.shape[0] and self.cuts[self.cuts_done] == event
        if self.timeline.shape[1] or is_cut and self.named[self.cuts_done]:
            self.pieces.rank_holes()
        if is_cut:
            self.sample()
        if self.timeline.shape[1]:
            self.copy_figures(device, &self.timeline[0, event], self.timeline.shape[1])
        else:
            self.next_look = self.cuts[self.cuts_done] if self.cuts_done < self.cuts.shape[0] else INT32_MAX
        return 0

    cdef void sample(self) noexcept nogil:
        cdef size_t device
        cdef uint64_t* out
        cdef DeviceState* state
        for device in range(self.devices.size()):
            out, state = &self.samples[device, self.cuts_done, 0], &self.devices[device]
            self.copy_figures(device, out, 1)
            out[4] *= self.named[self.cuts_done]
            out[5], out[6], out[7] = state.low_requested, state.high_requested, state.high_reserved
            state.low_requested, state.high_requested, state.high_reserved = out[0], out[0], out[2]
        self.cuts_done += 1
