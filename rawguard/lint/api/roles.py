"""What an event can mean to a rule. The tables give a library's names these roles."""


class Role:
    """Bits, as one call may have several roles. They are plain integers since rules test millions."""

    CALL = 1 << 0  # of what may be a function or macro of the project's

    GUARD = 1 << 1  # selects a device until its scope ends
    STREAM_GUARD = 1 << 2  # selects a stream, and with it the stream's device
    SELECTS = 1 << 3  # leaves a device selected, or proves that the right one is
    ANY_SELECTION = GUARD | STREAM_GUARD | SELECTS

    LAUNCH = 1 << 4
    HANDS_ON_STREAM = 1 << 5  # a launch, unless the callee turns out to be the project's
    INDEXED = 1 << 6  # `f[grid](...)`: a launch, if `f` turns out to be a kernel
    COMPILES = 1 << 7  # makes a kernel that is launched by calling it
    DEFAULT_STREAM = 1 << 8
    TAKES_POINTERS = 1 << 9  # is handed a tensor's address and not the tensor
    READS_STRIDES = 1 << 10  # checks them, passes them on, or makes the tensor contiguous

    READS_STREAM = 1 << 11  # these three read from the current device
    READS_PROPERTIES = 1 << 12
    READS_HANDLE = 1 << 13
    READS = READS_STREAM | READS_PROPERTIES | READS_HANDLE
    QUERIES = 1 << 14  # the properties of a device that it names
    CREATES = 1 << 15  # a buffer, stream, event or handle of the current device
    CONFIGURES = 1 << 16  # a kernel, on the current device only
    NEEDS_CONTEXT = 1 << 17  # on the current device
    STARTS_CUDA = 1 << 18
    DEVICE_ZERO = 1 << 19  # names device 0 with a literal
    BARE_CUDA = 1 << 20  # makes a tensor on `"cuda"`

    MOVES = 1 << 33  # a tensor to the GPU
    CALLS_BACK = 1 << 35  # calls a function that it was given
    COMPILED = 1 << 34  # a launch of what one of the file's functions compiled

    SPAWNS = 1 << 21  # runs the function that it names on another thread
    BINDS = 1 << 22  # exports the function that it names to Python
    FILES = 1 << 23  # puts the function that it names into a registry, as the one for GPUs
    SCRIPT = 1 << 24  # reads the command line or joins a process group
    DECORATES = 1 << 25
    ENTERS = 1 << 26  # the item of a `with` statement
    CONSTRUCTS = 1 << 27  # `Type variable(...)`

    # The circumstances of an event.
    DEFERRED = 1 << 28  # in a lambda, which may run later
    UNSURE = 1 << 29  # runs only for some of the function's arguments, as a fallback, or in a script
    ONCE = 1 << 30  # runs once for the process, with no regard to the device
    KEPT = 1 << 31  # and what it yields is kept
    ONLY_ORDERS = 1 << 32  # the stream that it yields is only waited on, or asked for its device


# The rules that start from these skip tests, examples and scripts.
FOR_LIBRARIES = Role.ONCE | Role.DEVICE_ZERO | Role.BARE_CUDA | Role.SPAWNS | Role.STARTS_CUDA
