"""What a project's own names suggest, in either language, where its code cannot be followed."""

# A helper with such a name may tell something about a device.
ABOUT_DEVICES = (
    r"(?i:dev|cuda|cupy|gpu|capab|stream|processor|smem|shared_?mem|handle|(?<![a-z])(?:arch|sms?)(?![a-z]))"
    r"|S[Mm]|Arch"
)
# A helper with such a name is worth a look for a selection.
MAY_SELECT = r"(?i)dev|gpu|cuda|guard|ctx|context"
# A hook with such a name is where a thread's owner selects its device.
PREPARES_THREAD = r"(?i)(?:thread|worker)_?(?:init|setup)|(?:init|setup)\w*(?:thread|worker)"
# A parameter with such a name says which device is meant.
NAMES_A_DEVICE = r"(?i)dev|gpu|rank|stream|^(?:index|idx|ordinal)$"
# A parameter with such a name is an output.
OUTPUT = r"(?:out|output)(?:_\w*)?|dst|result|\w+_out"
