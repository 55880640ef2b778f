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
# A call with such a name selects the device that it is given.
SWITCHES = r"[Ss]et_?[Dd]evice|[Ee]xchange_?[Dd]evice|^use$"
# One with such a name looks something up by the device that it is given, or checks it or prints it.
ONLY_ASKS = (
    r"(?i)get|query|prop|attr|capab|occupancy|count|arch|support|(?<![a-z])(?:sms?|is|has|at)(?![a-z])|smem"
    r"|find|contains|emplace|insert|lookup|key|hash|make_(?:pair|tuple)|call_once|to_underlying"
    r"|check|assert|expect|print|log|warn|error|format|to_string|^(?:int|str)$"
)
# One with such a name looks at the status that it is given.
CHECKS_STATUS = r"(?i)check|assert|err|safe|call"
# A value with such a name numbers the processes of a job.
RANK = r"(?i)rank"
# A property with such a name is the most that a launch may ask for.
LAUNCH_LIMIT = r"(?i)shared_?mem\w*opt_?in"
# A call with such a name raises an error unless its condition holds.
ASSERTS = r"CHECK|ASSERT|(?i:^_?(?:check|assert))"
# An option with such a name lists the parameters that a decorator leaves alone.
EXEMPTS = r"^(?:no_|skip|exclude|ignore|except)"
