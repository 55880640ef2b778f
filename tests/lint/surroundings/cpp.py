"""C++ programs with raw device calls. `@` is where the next layer goes, and `$` a number unique to the piece."""

HEADERS = {
    "open.h": "namespace wrapped {\n",
    "lib_a.h": "namespace wrapped {\n",
    "lib_z.h": "}\nusing namespace wrapped;\n",
    "text.inc": '"text"\n',
    "x11.h": "#define Status int\n#define None 0L\n#define Success 0\n#define Bool int\n",
    "config.h": "#ifdef WITH_CUDA\n#define HAS_GPU 1\n#else\n#define HAS_GPU 0\n#endif\n",
    "foreign.h": '#define FOREIGN_CHECK(call) ((call) ? printf("%s failed\\n", #call) : 0)\n'
    "#define FOREIGN_STUB(call) stub_##call\n"
    "inline int stub_cudaSetDevice(int) { return 7; }\n"
    "inline int stub_cudaGetDevice(int*) { return 7; }\n"
    "inline int stub_cudaGetDeviceCount(int*) { return 7; }\n",
}

# How a program gets the runtime. Those with WITH_CUDA are also built without it, and then see no CUDA header.
BUILDS = [
    ("#include <cuda_runtime.h>\n", "@"),
    ("#include <cuda_runtime.h>  // runtime\n\n", "#ifndef NO_GPU\n@#endif\n"),
    ("#ifdef WITH_CUDA\n#include <cuda_runtime.h>\n#endif\n", "#ifdef WITH_CUDA\n@#endif\n"),
    ("#if defined(WITH_CUDA)\n#  include <cuda_runtime.h>\n#endif\n", "#ifndef WITH_CUDA\n#else\n@#endif\n"),
    ("", "#if defined WITH_CUDA && \\\n  !defined(OTHER)  /* why */\n#include <cuda_runtime.h>\n@#endif\n"),
    ('#include "config.h"\n#if HAS_GPU\n#include <cuda_runtime.h>\n#endif\n', "#if HAS_GPU == 1\n@#endif\n"),
    (
        "#ifdef WITH_CUDA\n#include <cuda_runtime.h>\n#define ON\n#endif\n",
        "#if OTHER\n#elif defined(ON)\n@#endif\n",
    ),
    ('extern "C" {\n#include <cuda_runtime.h>\n}\n', "@"),
]

PREAMBLES = [
    "",
    "/* Licence\n * #include <nothing>\n */\n",
    "// A comment that goes on \\\n#include <nothing>\n",
    "#include <stddef.h>  /* a comment\n  that ends here */\n",
    "#define check(x) ((void)(x))\n#define min(a, b) ((a) < (b) ? (a) : (b))\n#define max(a, b) ((a) > (b) ? (a) : (b))\n",
    "#define N 100\n#define T float\n#define DEBUG 1\n#define byte unsigned char\n",
    "#define private public\n#define DeviceGuard MyGuard\n",
    '#include "x11.h"\n',
    "#if 0\n#include <nothing>\n#endif\n",
    "#ifdef OTHER\n#include <rawguard/device.h>\n#endif\n",
    'static const char* text$ =\n#include "text.inc"\n;\n',
    'static const char* raw$ = R"(\n#include <nothing>\n)";\n',
    "namespace std {}\nusing namespace std;\nint count$;\n",
    "#pragma pack(push, 1)\n#include <stddef.h>\n#pragma pack(pop)\n",
    "typedef int\n#if 1\n  Index$;\n#endif\n",
]

# Each of these bears on the whole file, so a program has one at most.
HAZARDS = [
    "namespace std {}\nusing namespace std;\nint count; struct mutex {}; mutex lock; int counted = count;\n",
    "namespace std {}\nusing namespace std;\nstruct string { int n; }; string name;\n",
    "static int random = 4, remove = 5;\n",
    "int rawguard = 1;\n",
    "enum Colour { div, rand };\n",
    "typedef int FILE;\n",
    "#define SetDevice(d) (d)\n",
    "#define rawguard ours\n",
    "#define EXIT_FAILURE 7\nenum { BUFSIZ = 3 };\n",
]

SCOPES = [
    "@",
    "namespace outer$ { namespace {\n@} }\nusing namespace outer$;\n",
    "namespace app$ { namespace rawguard { int x; }\n@}\nusing namespace app$;\n",
    "namespace app$::c10 {\n@}\nusing namespace app$::c10;\n",
    "namespace app$ { struct rawguard {}; struct c10;\n@}\nusing namespace app$;\n",
    'extern "C" { extern "C++" {\n@} }\n',
    "#define BEGIN$ namespace hidden$ {\n#define END$ } using namespace hidden$;\nBEGIN$\n@END$\n",
    '#include "open.h"\n@#include "lib_z.h"\n',
    '#include "lib_a.h"\n@#include "lib_z.h"\n',
]

# What goes before the function, and its body. CALL is the raw call, NAME its name and ARG its argument.
USES = [
    ("", "return CALL;"),
    ("", "return ::CALL;"),
    ("", "return d < 0 ? 0 :CALL;"),
    ("", "switch (d) { case -1: return 0; default:return CALL; }"),
    ("", "int rawguard = 0, c10 = 0; return CALL + rawguard + c10;"),
    ("", "return NAME  /* why */\n  (ARG);"),
    ("", "return (NAME)(ARG);"),
    ("", "auto function = &NAME; return function(ARG);"),
    ("", "auto function = NAME; return function(ARG);"),
    ("", "cudaError_t status = CALL; return status;"),
    ("", "decltype(CALL) status = CALL; return status;"),
    ("", "return [&] { return CALL; }();"),
    ("", "return\n#ifndef OTHER\n  CALL;\n#else\n  0;\n#endif\n"),
    ("", "#if 0\n  CALL;\n#endif\n  return 0;"),
    ("template <class U> int pass$(U status) { return status; }\n", "return pass$<cudaError_t>(CALL);"),
    ("#define CHECK$(call) do { if (call) return 1; } while (0)\n", "CHECK$(CALL); return 0;"),
    ("#define ALL$(...) (__VA_ARGS__)\n", "return ALL$(CALL);"),
    ("#define INNER$(x) (x)\n#define OUTER$ INNER$\n", "return OUTER$(CALL);"),
    ("#define SHOW$(call) (printf(\"%s\\n\", #call), call)\n", "return SHOW$(CALL);"),
    ("#define TEXT$(x) #x\n", 'static_assert(sizeof TEXT$(CALL) == sizeof "CALL", ""); return 0;'),
    ("#define DO$() CALL\n", "return DO$();"),
    ("#define DO$() \\\n  CALL\n", "return ::DO$();"),
    ("#define APPLY$(f, a) f(a)\n", "return APPLY$(NAME, ARG);"),
    ("#define GLOBAL$(call) ::call\n", "return GLOBAL$(CALL);"),
    ("#define DYN$(f) dyn$_##f\ntemplate <class U> int dyn$_NAME(U) { return 7; }\n", "return DYN$(CALL);"),
    ("", "return FOREIGN_CHECK(CALL);"),
    ("", "return FOREIGN_STUB(CALL);"),
    ("static int once$ =\n#ifndef OTHER\n  cudaSetDevice(1);\n#else\n  0;\n#endif\n", "return once$;"),
    ("struct Scope$ { int s; Scope$(int d) { cudaGetDevice(&s); cudaSetDevice(d); }\n  ~Scope$() { cudaSetDevice(s); } };\n", "Scope$ scope(d); return fakeLaunch();"),
    ("", "int s; cudaGetDevice(&s); cudaSetDevice(d); n = fakeLaunch(); return cudaSetDevice(s);"),
]  # fmt: skip

# These give a raw name another meaning, which stops other fixes in the file.
RENAMINGS = [
    ("namespace dyn$ { template <class U> int NAME(U) { return 7; } }\n", "using dyn$::NAME; return CALL;"),
    ("namespace dyn$ { template <class U> int NAME(U) { return 7; } }\n#define IN$(call) dyn$::call\n", "return IN$(CALL);"),
    ("struct Api$ { template <class U> int NAME(U) { return 7; } } api$;\n#define VIA$(x) api$.x\n", "return VIA$(CALL);"),
    ("struct Api$ { template <class U> int NAME(U) { return 7; } } api$;\n#define API$ api$.\n", "return API$ CALL;"),
    ("", "auto NAME = [](auto) { return 7; }; return CALL;"),
]  # fmt: skip

CALLS = [("cudaSetDevice", "d"), ("cudaGetDevice", "&n"), ("cudaGetDeviceCount", "&n")]
_USES_IN_A_PROGRAM = 4


def program(deck):
    """Return a program that prints what each of its raw calls gives, and where a launch then runs."""
    numbers = iter(range(1000))

    def numbered(text):
        return text.replace("$", str(next(numbers)))

    uses = [deck.deal(USES) for _ in range(_USES_IN_A_PROGRAM)]
    oddity = deck.random.choice(["hazard", "renaming", None, None])
    if oddity == "renaming":
        uses.append(deck.deal(RENAMINGS))
    functions = calls = ""
    for index, (before, body) in enumerate(uses):
        name, argument = deck.deal(CALLS)
        code = numbered(f"{before}int use{index}(int d, int& n) {{\n{body}\n}}\n")
        functions += (
            code.replace("CALL", f"{name}({argument})").replace("NAME", name).replace("ARG)", f"{argument})")
        )
        calls += (
            f"  for (int d = 0; d < 4; ++d) {{ int n = -1, status = use{index}(d, n);\n"
            '    printf("%d %d %d\\n", status, n, fakeLaunch()); }\n'
        )
    runtime, condition = deck.deal(BUILDS)
    preamble = [runtime, *(numbered(deck.deal(PREAMBLES)) for _ in range(2))]
    deck.random.shuffle(preamble)
    declarations = 'extern "C" int printf(const char*, ...);\n#include "foreign.h"\n'
    hazard = deck.deal(HAZARDS) if oddity == "hazard" else ""
    body = numbered(deck.deal(SCOPES)).replace("@", functions) + f"#define RAN\nvoid run() {{\n{calls}}}\n"
    main = "int main() {\n#ifdef RAN\n  run();\n#endif\n}\n"
    # The declarations are code, which ends the preamble, so they come as late as they can.
    return "".join(preamble) + hazard + condition.replace("@", declarations + body) + main
