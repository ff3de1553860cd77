# cython: language_level=3, binding=True
"""The CUDA calls of the virtual GPU, under the names and C signatures that CuPy's wrappers have.

`api` exports each function with its signature, and `wiring` puts it in the place of CuPy's.
The `except` values must be CuPy's too: its callers look for an error only when they get that value.
Work on a stream is done as soon as it is asked for.
"""

from libc.stdint cimport intptr_t
from libc.stdlib cimport calloc, free as free_host
from libc.string cimport memmove, memset as fill

from time import perf_counter

from memviz_collectors.errors import MemvizError
from memviz_collectors.virtual_gpu import specs
from memviz_collectors.virtual_gpu.ledger import DEVICE_BASE

cdef extern from *:
    "static thread_local int current_device = 0;"
    int current_device

cdef enum:
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    INVALID_DEVICE = 101

cdef enum:
    UNREGISTERED = 0
    PINNED = 1
    DEVICE = 2
    MANAGED = 3

cdef intptr_t device_base = DEVICE_BASE
cdef intptr_t last_handle = 0x1000  # clear of the handles of the default streams
cdef object gpu, runtime
cdef int version
cdef dict attributes
cdef dict host_ranges = {}  # (size, kind, device) of pinned and managed memory, by address
cdef dict streams = {}  # (flags, priority)
cdef set capturing = set()
cdef dict event_times = {}
cdef dict default_pools = {}, current_pools = {}  # handles of stream-ordered pools, by device
cdef dict pool_attributes = {}  # by pool and attribute
cdef dict pool_of_block = {}


def attach(virtual_gpu, cupy_runtime, int cuda_version):
    global gpu, runtime, version, attributes
    gpu, runtime, version = virtual_gpu, cupy_runtime, cuda_version
    attributes = specs.attributes(cupy_runtime)


cdef int fail(int status) except -1:
    raise runtime.CUDARuntimeError(status)


# Stand-ins for calls whose arguments don't matter. C lets a caller pass more than a function takes.

cdef api object nothing():
    return None


cdef api intptr_t new_handle() noexcept:
    global last_handle
    last_handle += 16
    return last_handle


cdef api object refuse_object():
    raise MemvizError(
        "The virtual GPU doesn't have this CUDA feature (it lacks textures, surfaces, graph export and "
        "sharing between processes). Record this program on a real GPU."
    )


cdef api intptr_t refuse_handle() except 0:
    return refuse_object()


cdef api int refuse_int() except -1:
    return refuse_object()


def do_nothing(*args, **options):
    pass


def make_handle(*args, **options):
    return new_handle()


def refuse(*args, **options):
    refuse_object()


# Devices

cdef int check_device(int device) except -1:
    return 0 if 0 <= device < gpu.count else fail(INVALID_DEVICE)


cpdef api int runtimeGetVersion() except? -1:
    return version


cpdef api int driverGetVersion() except? -1:
    return version


cpdef api int _getCUDAMajorVersion() except? -1:
    return version // 1000


def _getLocalRuntimeVersion():
    return version


cpdef api int getDeviceCount() except? -1:
    return gpu.count


cpdef api int getDevice() except? -1:
    return current_device


cpdef api int ctxGetDevice() except? -1:
    return current_device


cpdef api setDevice(int device):
    global current_device
    check_device(device)
    current_device = device


cpdef api int deviceGetAttribute(int attrib, int device) except? -1:
    check_device(device)
    return attributes.get(attrib, 0)


cpdef api getDeviceProperties(int device):
    check_device(device)
    return specs.properties(device, gpu.size)


cpdef api deviceGetPCIBusId(int device):
    check_device(device)
    return f"0000:{device:02x}:00.0"


cpdef api int deviceGetByPCIBusId(pci_bus_id) except? -1:
    for device in range(gpu.count):
        if deviceGetPCIBusId(device) == pci_bus_id.lower():
            return device
    return fail(INVALID_DEVICE)


cpdef api int deviceCanAccessPeer(int device, int peerDevice) except? -1:
    return device != peerDevice


cpdef api size_t deviceGetLimit(int limit) except? -1:
    return 0


# Memory

cpdef api memGetInfo():
    return gpu.size - gpu.ledger.used(current_device), gpu.size


cpdef api intptr_t malloc(size_t size) except? 0:
    if size == 0:
        return 0
    return gpu.ledger.allocate(current_device, size) or fail(OUT_OF_MEMORY)


cpdef api free(intptr_t ptr):
    if ptr < device_base:
        freeHost(ptr)  # managed memory
    elif gpu.ledger.free(ptr) is None:
        fail(INVALID_VALUE)


cdef intptr_t allocate_on_host(size_t size, int kind) except 0:
    """Real memory, since the host may touch it. Large blocks cost nothing until it does."""
    cdef intptr_t ptr = <intptr_t>calloc(max(size, 1), 1) or fail(OUT_OF_MEMORY)
    host_ranges[ptr] = (size, kind, current_device)
    return ptr


cpdef api intptr_t mallocManaged(size_t size) except? 0:
    return allocate_on_host(size, MANAGED)


cpdef api intptr_t hostAlloc(size_t size, unsigned int flags) except? 0:
    return allocate_on_host(size, PINNED)


cpdef api freeHost(intptr_t ptr):
    if ptr:
        hostUnregister(ptr)
        free_host(<void*>ptr)


cpdef api hostRegister(intptr_t ptr, size_t size, unsigned int flags):
    host_ranges[ptr] = (size, PINNED, current_device)


cpdef api hostUnregister(intptr_t ptr):
    if host_ranges.pop(ptr, None) is None:
        fail(INVALID_VALUE)


cdef tuple locate(intptr_t ptr):
    """The kind of memory at this address, and its device."""
    if ptr >= device_base:
        device = gpu.ledger.device_of(ptr)
        return DEVICE, current_device if device is None else device
    for start, (size, kind, device) in list(host_ranges.items()):
        if start <= ptr < start + size:
            return kind, device
    return UNREGISTERED, runtime.cudaInvalidDeviceId


cpdef api int pointerGetMemoryType(intptr_t ptr) except -1:
    return locate(ptr)[0]


cpdef api pointerGetAttributes(intptr_t ptr):
    kind, device = locate(ptr)
    on_device, on_host = 0 if kind == UNREGISTERED else ptr, 0 if kind == DEVICE else ptr
    return runtime.PointerAttributes(device, on_device, on_host, kind)


cpdef api memcpy2D(intptr_t dst, size_t dpitch, intptr_t src, size_t spitch, size_t width, size_t height,
                   int kind):
    """Nothing is kept of what goes to the device, and what comes from it is zeros."""
    cdef size_t row
    if not (width and height) or is_on_device(dst):
        return
    cdef bint from_device = is_on_device(src)
    for row in range(height):
        if from_device:
            fill(<char*>dst + row * dpitch, 0, width)
        else:
            memmove(<char*>dst + row * dpitch, <char*>src + row * spitch, width)
    if from_device:
        gpu.note_read_back()


cdef bint is_on_device(intptr_t ptr) except -1:
    return ptr >= device_base or locate(ptr)[0] == MANAGED


cpdef api memcpy2DAsync(intptr_t dst, size_t dpitch, intptr_t src, size_t spitch, size_t width,
                        size_t height, int kind, intptr_t stream):
    memcpy2D(dst, dpitch, src, spitch, width, height, kind)


cpdef api memcpy(intptr_t dst, intptr_t src, size_t size, int kind):
    memcpy2D(dst, size, src, size, size, 1, kind)


cpdef api memcpyAsync(intptr_t dst, intptr_t src, size_t size, int kind, intptr_t stream):
    memcpy(dst, src, size, kind)


# Stream-ordered pools, which here keep no cache

cpdef api intptr_t deviceGetDefaultMemPool(int device) except? 0:
    return default_pools.setdefault(device, new_handle())


cpdef api intptr_t deviceGetMemPool(int device) except? 0:
    return current_pools.get(device) or deviceGetDefaultMemPool(device)


cpdef api deviceSetMemPool(int device, intptr_t pool):
    current_pools[device] = pool


cpdef api memPoolGetAttribute(intptr_t pool, int attr):
    if attr == runtime.cudaMemPoolAttrReservedMemCurrent:
        attr = runtime.cudaMemPoolAttrUsedMemCurrent
    return pool_attributes.get((pool, attr), 0)


cpdef api memPoolSetAttribute(intptr_t pool, int attr, value):
    pool_attributes[pool, attr] = value


cdef count_in_pool(intptr_t pool, change):
    cdef int used = runtime.cudaMemPoolAttrUsedMemCurrent
    memPoolSetAttribute(pool, used, memPoolGetAttribute(pool, used) + change)


cpdef api intptr_t mallocFromPoolAsync(size_t size, intptr_t pool, intptr_t stream) except? 0:
    cdef intptr_t ptr = malloc(size)
    pool_of_block[ptr] = (pool, size)
    count_in_pool(pool, size)
    return ptr


cpdef api intptr_t mallocAsync(size_t size, intptr_t stream) except? 0:
    return mallocFromPoolAsync(size, deviceGetMemPool(current_device), stream)


cpdef api freeAsync(intptr_t ptr, intptr_t stream):
    free(ptr)
    if ptr in pool_of_block:
        pool, size = pool_of_block.pop(ptr)
        count_in_pool(pool, -size)


# Streams and events

cpdef api intptr_t streamCreateWithPriority(unsigned int flags, int priority) except? 0:
    cdef intptr_t stream = new_handle()
    streams[stream] = (flags, priority)
    return stream


cpdef api intptr_t streamCreateWithFlags(unsigned int flags) except? 0:
    return streamCreateWithPriority(flags, 0)


cpdef api streamDestroy(intptr_t stream):
    streams.pop(stream, None)


cpdef api unsigned int streamGetFlags(intptr_t stream) except? 0:
    return streams.get(stream, (0, 0))[0]


cpdef api int streamGetPriority(intptr_t stream) except? 0:
    return streams.get(stream, (0, 0))[1]


cpdef api streamQuery(intptr_t stream):
    return 0


cpdef api streamAddCallback(intptr_t stream, callback, intptr_t arg):
    callback(stream, 0, arg)


cpdef api launchHostFunc(intptr_t stream, callback, intptr_t arg):
    callback(arg)


cpdef api _launchHostFuncUnmanaged(intptr_t stream, func_arg):
    callback, arg = func_arg
    callback(arg)


cpdef api streamBeginCapture(intptr_t stream):
    capturing.add(stream)


cpdef api intptr_t streamEndCapture(intptr_t stream) except? 0:
    capturing.discard(stream)
    return new_handle()


cpdef api bint streamIsCapturing(intptr_t stream) except *:
    return len(capturing) > 0 and stream in capturing


cpdef api eventRecord(intptr_t event, intptr_t stream):
    event_times[event] = perf_counter()


cpdef api eventDestroy(intptr_t event):
    event_times.pop(event, None)


cpdef api eventQuery(intptr_t event):
    return 0


cpdef api float eventElapsedTime(intptr_t start, intptr_t end) except? 0:
    """Host time, in milliseconds: programs divide by it, so it must not be 0."""
    if start not in event_times or end not in event_times:
        fail(runtime.errorInvalidResourceHandle)
    return 1000 * (event_times[end] - event_times[start])


# Kernels

cpdef api intptr_t moduleGetGlobal(intptr_t module, varname) except? 0:
    return device_base


cpdef api int funcGetAttribute(int attribute, intptr_t f) except? -2:
    return 1024 if attribute == 0 else 0  # 0 is the most threads in a block


cpdef api int occupancyMaxActiveBlocksPerMultiprocessor(intptr_t func, int blockSize,
                                                        size_t dynamicSMemSize) except? 0:
    return max(1, 2048 // max(64, blockSize))


cpdef api occupancyMaxPotentialBlockSize(intptr_t func, size_t dynamicSMemSize, int blockSizeLimit):
    return 264, blockSizeLimit or 1024
