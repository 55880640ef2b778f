"""What a name or an event can mean to a rule. The tables in `api` give a library's names these roles."""

from itertools import count

_bits = (1 << position for position in count())


class Role:
    """Each role is a bit, as one call may have several. They are plain integers since rules test millions."""

    CALL = next(_bits)  # It calls what may be a function or a macro of the project's.
    CALLS_BACK = next(_bits)  # It calls a function that its own function was given.
    CONSTRUCTS = next(_bits)  # `Type variable(...)`
    DECORATES = next(_bits)
    ENTERS = next(_bits)  # It is the item of a `with` statement.
    DEFERRED = next(_bits)  # It stands in a lambda, which may run later.
    SPAWNS = next(_bits)  # It runs the function that it names on another thread.
    BINDS = next(_bits)  # It exports the function that it names to Python.
    FILES = next(_bits)  # It puts the function that it names into a registry, as the one for GPUs.
    SCRIPT = next(_bits)  # It reads the command line or joins a process group.

    GUARD = next(_bits)  # It selects a device until its scope ends.
    STREAM_GUARD = next(_bits)  # It selects a stream, or a device that is no concern of the whole function.
    SELECTS = next(_bits)  # It leaves a device selected, or proves that the right one is.
    ANY_SELECTION = GUARD | STREAM_GUARD | SELECTS

    RAW_SET = next(_bits)
    RAW_GET = next(_bits)
    RAW_COUNT = next(_bits)
    RAW_DEVICE = next(_bits)  # CuPy's `Device`, whose methods and blocks make raw calls

    LAUNCH = next(_bits)
    HANDS_ON_STREAM = next(_bits)  # It is a launch, unless the callee turns out to be the project's.
    INDEXED = next(_bits)  # `f[grid](...)` is a launch, if `f` turns out to be a kernel.
    COMPILES = next(_bits)  # It makes a kernel that is launched by calling it.
    COMPILED = next(_bits)  # It launches what one of the file's functions compiled.
    DEFAULT_STREAM = next(_bits)

    READS_STREAM = next(_bits)  # These three read from the current device.
    READS_PROPERTIES = next(_bits)
    READS_HANDLE = next(_bits)
    READS = READS_STREAM | READS_PROPERTIES | READS_HANDLE
    READS_INDEX = next(_bits)  # It gives the current device's index.
    ONLY_ORDERS = next(_bits)  # The stream that it gives is only waited on, or asked for its device.
    QUERIES = next(_bits)  # It reads the properties of a device that it names.
    CREATES = next(_bits)  # It makes a buffer, stream, event or handle of the current device.
    CONFIGURES = next(_bits)  # It configures a kernel, on the current device only.
    NEEDS_CONTEXT = next(_bits)
    STARTS_CUDA = next(_bits)
    DEVICE_ZERO = next(_bits)  # It names device 0 with a literal.
    BARE_CUDA = next(_bits)  # It makes a tensor on `"cuda"`.
    MOVES = next(_bits)  # It moves a tensor to the GPU.

    # No event has the rest. They mark the words that a function must hold for some rule to find anything.
    IN_CPP = next(_bits)  # Every file of that language has one of these two.
    IN_PYTHON = next(_bits)
    STREAMS = next(_bits)  # a stream, anywhere in the file
    ARRAYS = next(_bits)  # an array library, anywhere in the file
    GPUS = next(_bits)  # CUDA, HIP or a library for them, anywhere in the file
    KERNELS = next(_bits)  # the definition of a kernel, anywhere in the file
    MACRO_LAUNCHES = next(_bits)  # a macro and a launch, anywhere in the file
    ON_GPU = next(_bits)  # a way to put an array on a GPU, anywhere in the file
    ABOUT_DEVICES = next(_bits)  # a name that has to do with devices
    ON_IMPORT = next(_bits)  # a call outside Python's functions
    KEEPS = next(_bits)  # a static or global variable, or a cache
    TAKES_POINTERS = next(_bits)
    LAUNCHES_ARRAY = next(_bits)  # a launch whose arguments are copied with no conversion
    CUPY_LAUNCH = next(_bits)  # a name for a kernel, in a file that uses CuPy
    ZERO = next(_bits)  # a literal 0
    RANK = next(_bits)  # a way to learn a process's rank
    BACKWARD = next(_bits)  # the head of a `backward`
    OUTPUT = next(_bits)  # a name for an output
    STORES = next(_bits)  # an assignment into an array, or an operator that works in place
    STORES_VIEW = next(_bits)  # the same, of a value that may be a view
    WRITES = next(_bits)  # a call that writes to one of its arguments
    COPIES = next(_bits)  # a copy or a BLAS call through pointers
    TENSORS = next(_bits)  # in C++, what shows that a value is a tensor
    SPREADS = next(_bits)  # a view whose elements may share memory
    REDUCES = next(_bits)
    UNCHECKS = next(_bits)  # TensorIterator's switch for its overlap check
    WRAPPERS = next(_bits)  # a call of c10's or rawguard's wrappers, anywhere in the file
